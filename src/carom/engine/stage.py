"""What the Lightning modules share: candidates, metrics, a progress bar and a resumable checkpoint."""

import logging
import math
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import nn
from tqdm import tqdm

from carom.engine.checkpoints import Checkpoints
from carom.engine.data import DataModule
from carom.engine.evaluation import Scoreboard
from carom.engine.flat import FlatModel
from carom.engine.loggers import Tracker
from carom.engine.memory import peak_memory
from carom.errors import InputError
from carom.records import metrics
from carom.records.folder import RunFolder, View
from carom.records.selection import Candidate

log = logging.getLogger(__name__)


class Stage(LightningModule):
    """One `Trainer.fit` of a run. Its checkpoint holds what was trained, and none of the backbone."""

    def __init__(
        self, name: str, model: nn.Module, data: DataModule, folder: RunFolder, tracker: Tracker
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False
        self.name, self.model, self.folder, self.tracker = name, model, folder, tracker
        self.data, self.runtime = data, data.runtime
        self.flat = FlatModel(model)
        self.scoreboard = Scoreboard(name, self.flat, data)
        self.rows: list[metrics.Row] = []
        self._unread: list[metrics.Row] = []
        self.seconds = 0.0
        self.peak_memory = 0
        self.bar: tqdm | None = None
        self._clock = time.perf_counter()

    def fit(self, steps: int) -> None:
        """Runs the stage, or what its checkpoint says is left of it."""
        self.restart_clock()
        path, device = self.folder.checkpoint(self.name), self.runtime.device
        # The others wait here until the main rank has put the checkpoint in place.
        resumes = self.runtime.ranks.broadcast(path.exists())
        with _lightning_contained():
            # Each rank has a Trainer of its own. DDP never sees `autograd.grad`, so `Ranks` does the sums.
            trainer = Trainer(
                accelerator=device.type,
                devices=[device.index] if device.type == "cuda" else 1,
                # Otherwise Lightning would answer SLURM's signals, and resume from the working folder's
                # hpc_ckpt files.
                plugins=[Checkpoints(self.runtime.ranks), LightningEnvironment()],
                default_root_dir=self.folder.path,
                max_steps=steps,
                max_epochs=-1,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            try:
                trainer.fit(self, ckpt_path=path if resumes else None)
            finally:
                if self.bar is not None:
                    self.bar.close()
        # Lightning leaves the model on the CPU.
        self.model.to(device)

    def stage_lock(self, what: str, view: View) -> AbstractContextManager[None]:
        """Keeps out other jobs that need the same stage. They wait, and then find it made."""
        if not self.runtime.ranks.is_main:
            return nullcontext()
        waiting = f"Waiting for another process, which is making the same {what}."
        return self.folder.stage_lock(view(self.folder.settings()), waiting)

    def restart_clock(self) -> None:
        """Leaves the time since the last checkpoint out of the cost, as after waiting for another job."""
        self._clock = time.perf_counter()

    def record(self, step: int, values: dict[str, Any], candidate: Candidate | None) -> None:
        """Adds a row of metrics. Reading a tensor would wait for the GPU, so `flush_metrics` does that."""
        self._unread.append(metrics.row(self.name, step, values, candidate, self.data.held_out_in))

    def flush_metrics(self) -> None:
        for unread in self._unread:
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
        self._unread.clear()

    def halt_if(self, done: bool) -> int | None:
        """What `on_train_batch_start` returns to end the stage before its last step."""
        self.trainer.should_stop = done
        return -1 if done else None

    def save(self) -> None:
        self.flush_metrics()
        self.trainer.save_checkpoint(self.folder.checkpoint(self.name))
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


@contextmanager
def _lightning_contained() -> Iterator[None]:
    """Hides Lightning's advice on Trainer arguments, and gives the caller back the signals that it takes."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"lightning\.")
        for logger in map(logging.getLogger, ("lightning", "lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        try:
            yield
        except SIGTERMException:
            # It would exit with 0.
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:
            raise (stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop) from None
