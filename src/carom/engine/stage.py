"""What the Lightning modules share: candidates, metrics, a progress bar and a resumable checkpoint."""

import logging
import math
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from tqdm import tqdm

from carom.engine.checkpoints import Checkpoints
from carom.engine.data import DataModule
from carom.engine.evaluation import Scoreboard
from carom.engine.flat import FlatModel
from carom.engine.memory import peak_memory
from carom.engine.ranks import Ranks
from carom.engine.tracking import Tracker
from carom.errors import InputError
from carom.records import metrics
from carom.records.folder import View
from carom.records.selection import Candidate

log = logging.getLogger(__name__)


class Stage(LightningModule):
    """One `Trainer.fit` of a run. Its checkpoint holds what was trained, and none of the backbone."""

    def __init__(self, name: str, model: nn.Module, data: DataModule, tracker: Tracker) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False
        self.name = name
        self.model = model
        self.data = data
        self.settings = data.settings
        self.tracker = tracker
        self.scoreboard = Scoreboard(name, FlatModel(model), data)
        self.checkpoint_path = data.folder.checkpoint(name)
        self.rows: list[metrics.Row] = []
        self._unsettled: list[metrics.Row] = []
        self.seconds = 0.0
        self.peak_memory = 0
        self.bar: tqdm | None = None
        self._clock = time.perf_counter()

    @property
    def flat(self) -> FlatModel:
        return self.scoreboard.model

    def fit(self, steps: int) -> None:
        """Runs the stage, or what its checkpoint says is left of it."""
        self.restart_clock()
        # The others wait here until the leader has put the checkpoint in place.
        resumes = self.data.ranks.broadcast(self.checkpoint_path.exists())
        trainer = build_trainer(self.data.devices, self.data.ranks, steps)
        try:
            trainer.fit(self, ckpt_path=self.checkpoint_path if resumes else None)
        finally:
            if self.bar is not None:
                self.bar.close()
        # Lightning leaves the model on the CPU.
        self.model.to(self.data.device)

    def turn_for(self, what: str, view: View) -> AbstractContextManager[None]:
        """Of two jobs that need the same stage, the second waits and then finds it made."""
        if not self.data.ranks.is_main:
            return nullcontext()
        waiting = f"Waiting for another process, which is making the same {what}."
        return self.settings.folder.turn(view(self.settings.identity()), lambda: log.info(waiting))

    def restart_clock(self) -> None:
        """Time spent waiting for another process is no cost of the method."""
        self._clock = time.perf_counter()

    def record(self, step: int, values: dict[str, Any], candidate: Candidate | None) -> None:
        """A value may be a tensor. Reading it would wait for the GPU, so that is left to `settle`."""
        self._unsettled.append(metrics.row(self.name, step, values, candidate, self.data.held_out_in))

    def flush_metrics(self) -> None:
        for unread in self._unsettled:
            row = {
                key: float(value) if isinstance(value, torch.Tensor) else value
                for key, value in unread.items()
            }
            if not math.isfinite(loss := float(row.get("loss", 0))):
                raise InputError(f"The training loss became {loss} at step {row['step']}. Try a lower lr.")
            self.rows.append(row)
            self.tracker.log(row)
            if self.bar is not None and "loss" in row:
                self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self._unsettled.clear()

    def halt_if(self, done: bool) -> int | None:
        """What `on_train_batch_start` returns to end the stage before its last step."""
        self.trainer.should_stop = done
        return -1 if done else None

    def save(self) -> None:
        self.flush_metrics()
        self.trainer.save_checkpoint(self.checkpoint_path)
        self.tracker.flush()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        now = time.perf_counter()
        self.seconds, self._clock = self.seconds + now - self._clock, now
        checkpoint["state_dict"] = {f"model.{name}": p.detach() for name, p in self.flat.trainable.items()}
        checkpoint |= {"scoreboard": self.scoreboard.state_dict(), "rows": self.rows, "seconds": self.seconds}
        checkpoint["peak_memory"] = max(self.peak_memory, peak_memory(self.flat.device))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.scoreboard.load_state_dict(checkpoint["scoreboard"])
        self.rows, self.seconds = checkpoint["rows"], checkpoint["seconds"]
        self.peak_memory = checkpoint.get("peak_memory", 0)
        log.info(f"Resuming {self.name} after step {self.rows[-1]['step']}.")
        for row in self.rows:
            self.tracker.log(row)
        self.tracker.flush()

    def count(self) -> None:
        if self.bar is not None:
            self.bar.update()


def build_trainer(devices: list[torch.device], ranks: Ranks, steps: int) -> Trainer:
    trainer = Trainer(
        accelerator=devices[0].type,
        devices=[device.index for device in devices] if devices[0].type == "cuda" else len(devices),
        strategy=_SummedByHand(process_group_backend="gloo") if ranks.size > 1 else "auto",
        plugins=[Checkpoints(), _Started(ranks)],
        max_steps=steps,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning's SIGTERM handler starts an exchange in the middle of ours, and then exits with 0.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


class _Started(LightningEnvironment):
    """Tells Lightning that the processes exist. By itself it would take a SLURM job's tasks for them."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.ranks.rank

    def node_rank(self) -> int:
        return 0


class _SummedByHand(DDPStrategy):
    """Gradients come from autograd.grad, which DistributedDataParallel never sees. `Ranks.sum` adds them."""

    def configure_ddp(self) -> None:
        pass
