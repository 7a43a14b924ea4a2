"""Minibatch tuning by any method: a baseline's whole run, or BOA's warm-up."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carom.data.batches import Batch
from carom.errors import InputError
from carom.geometry.flat import FlatModel
from carom.progress import progress_bar
from carom.records import metrics
from carom.training.data import RunData
from carom.training.stage import Stage
from carom.training.tracking import Tracker


@dataclass(frozen=True)
class CrossEntropy:
    """A batch's mean loss as a function of the parameters, with one micro-batch's graph alive at a time."""

    model: FlatModel
    images: Tensor
    labels: Tensor
    micro_batch: int

    def loss_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        point = point.detach().requires_grad_()
        loss, gradient = point.new_zeros(()), torch.zeros_like(point)
        parts = zip(self.images.split(self.micro_batch), self.labels.split(self.micro_batch), strict=True)
        for images, labels in parts:
            share = F.cross_entropy(self.model(point, images), labels, reduction="sum") / len(self.labels)
            gradient += torch.autograd.grad(share, point)[0]
            loss += share.detach()
        return loss, gradient


class TuningModule(Stage):
    """Adam on the method's gradient. The start, every `eval_every`-th step and the last are candidates."""

    def __init__(self, model: nn.Module, data: RunData, tracker: Tracker) -> None:
        super().__init__(metrics.TUNING, model, data, tracker)
        self.schedule = self.settings.schedule
        self._loaders = ExitStack()

    def run(self, device: torch.device) -> None:
        # Left to the garbage collector, the endless loader would wait five seconds for each of its workers.
        with self._loaders:
            self.fit(device, self.schedule.steps, self.settings.hardware.precision)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.flat.trainable.values(), lr=self.schedule.lr)

    def train_dataloader(self) -> Iterator[Batch]:
        # Lightning asks for this before it restores its own step count.
        return self._loaders.enter_context(closing(self.data.training_batches(self._steps_done)))

    @property
    def _steps_done(self) -> int:
        return int(self.rows[-1]["step"]) if self.rows else 0

    def on_train_start(self) -> None:
        title = self.settings.minibatch.name + (" warm-up" if self.settings.billiard else "")
        self.bar = progress_bar(title, "steps", self.schedule.steps, self._steps_done)
        if not self.rows:
            self.record(0, {}, self.scoreboard.enter(0, self.flat.point()))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        objective = CrossEntropy(self.flat, *batch, self.settings.hardware.micro_batch)
        loss, gradient = self.settings.minibatch.rule.gradient(objective, self.flat.point())
        for name, piece in self.flat.split(gradient).items():
            self.flat.trainable[name].grad = piece
        optimizer: Any = self.optimizers()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        step, loss = self.global_step, float(outputs["loss"])
        if not math.isfinite(loss):
            raise InputError(f"The training loss became {loss} at step {step}. Try a lower lr.")
        due = step % self.schedule.eval_every == 0 or step == self.schedule.steps
        self.record(step, {"loss": loss}, self.scoreboard.enter(step, self.flat.point()) if due else None)
        if due:
            self.save()
        self.count(loss)
