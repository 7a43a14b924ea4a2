"""Minibatch tuning by any method: a baseline's whole run, or BOA's warm-up."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

import torch
from torch import Tensor, nn

from carom.billiard.geometry.objective import Passes
from carom.data.loaders import Batch
from carom.engine.data import DataModule
from carom.engine.minibatch import Minibatch
from carom.engine.sharing import adopt_tuning
from carom.engine.stage import Stage
from carom.engine.tracking import Tracker
from carom.methods.interface import Method
from carom.methods.sam import SAM
from carom.progress import progress_bar
from carom.records import metrics
from carom.records.identity import tuning_of

_SETTLE_EVERY = 10


class TuningModule(Stage):
    """Adam on the method's gradient. The start, every `eval_every`-th step and the last are candidates."""

    def __init__(self, model: nn.Module, data: DataModule, tracker: Tracker, rule: Method) -> None:
        super().__init__(metrics.TUNING, model, data, tracker)
        self.rule = rule
        self.schedule = data.schedule
        self.passes = Passes()
        self._loaders = ExitStack()

    def run(self) -> None:
        """Takes over what another run has made of the same tuning."""
        with self.turn_for("tuning", tuning_of):
            if self.data.ranks.is_main:
                adopt_tuning(self.data.folder)
            self.tune()

    def tune(self) -> None:
        # Left to the garbage collector, the endless loader would wait five seconds for each of its workers.
        with self._loaders:
            self.fit(self.schedule.steps)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.flat.trainable.values(), lr=self.schedule.lr)

    def train_dataloader(self) -> Iterator[Batch]:
        # Lightning asks for this before it restores its own step count.
        return self._loaders.enter_context(closing(self.data.training_batches(self._steps_done)))

    @property
    def _steps_done(self) -> int:
        return int(self.rows[-1]["step"]) if self.rows else 0

    def on_train_start(self) -> None:
        self.bar = progress_bar(self.data.title, "steps", self.schedule.steps, self._steps_done)
        if not self.rows:
            self.review(0, {})

    def minibatch(self, batch: Batch) -> Minibatch:
        data, bf16 = self.data, self.settings.hardware.precision == "bf16-mixed"
        return Minibatch(self.flat, *batch, data.domains, data.batcher, self.passes, bf16, data.ranks)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss, gradient = self.rule.gradient(self.minibatch(batch), self.flat.point())
        for name, piece in self.flat.split(gradient).items():
            self.flat.trainable[name].grad = piece
        optimizer: Any = self.optimizers()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.review(self.global_step, {"loss": outputs["loss"]}):
            self.save()
        elif self.global_step % _SETTLE_EVERY == 0:
            self.flush_metrics()
        self.count()

    def review(self, step: int, values: metrics.Row) -> bool:
        """Records the step, with an evaluation if one is due. Returns whether one was."""
        due = step % self.schedule.eval_every == 0 or step == self.schedule.steps
        self.record(step, values, self.scoreboard.enter(step, self.flat.point()) if due else None)
        return due

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["passes"] = dict(vars(self.passes))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        # Before passes were stored, the methods were ERM and SAM.
        counted = {"gradient": self._steps_done * (2 if isinstance(self.rule, SAM) else 1)}
        self.passes = Passes(**checkpoint.get("passes", counted))
