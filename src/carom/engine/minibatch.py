"""One step's batch as a function of the parameters, whatever share of it fits in memory."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.billiard.geometry.objective import Passes
from carom.engine.flat import FlatModel
from carom.engine.micro_batches import MicroBatcher, moved
from carom.engine.ranks import ALONE, Ranks
from carom.methods.interface import Penalty


class Distillation(NamedTuple):
    """Distillation: the loss gains `strength` times the mean squared distance to a teacher's `logits`."""

    logits: Tensor
    strength: float


@dataclass(frozen=True)
class Minibatch:
    """Equally many images from each of the `domains`, in turn. Every rank holds all, and runs its share.

    One micro-batch's graph is alive at a time.
    """

    model: FlatModel
    images: Tensor
    labels: Tensor
    domains: int
    batcher: MicroBatcher
    passes: Passes
    bf16: bool = False
    ranks: Ranks = ALONE
    pull: Distillation | None = None

    def loss_and_gradient(self, point: Tensor, penalty: Penalty | None = None) -> tuple[Tensor, Tensor]:
        self.passes.gradient += 1
        point = point.detach().requires_grad_()
        if penalty is None:
            loss, gradient = self.ranks.sum(*self.batcher.fit(lambda: self._accumulated(point)))
            return loss, gradient
        assert self.pull is None
        if self.ranks.size == 1 and (whole := self.batcher.fit(lambda: self._at_once(point, penalty))):
            return whole
        return self._replayed(point, penalty)

    def _parts(self) -> list[slice]:
        own, size = self.ranks.share(len(self.images)), self.batcher.samples
        return [slice(first, min(first + size, own.stop)) for first in range(own.start, own.stop, size)]

    def _accumulated(self, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradient = point.new_zeros(()), torch.zeros_like(point)
        for part in self._parts():
            logits, _ = self._forward(point, self.images[part])
            share = F.cross_entropy(logits, self.labels[part], reduction="sum") / len(self.labels)
            if self.pull is not None:
                distance = F.mse_loss(logits, self.pull.logits[part].to(logits), reduction="sum")
                share = share + self.pull.strength * distance / self.pull.logits.numel()
            gradient += torch.autograd.grad(share, point)[0]
            loss += share.detach()
        return loss, gradient

    def _at_once(self, point: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor] | None:
        if len(self.images) > self.batcher.samples:
            return None
        loss, total = self._penalised(*self._forward(point, self.images), penalty)
        return loss, torch.autograd.grad(total, point)[0]

    def _replayed(self, point: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor]:
        """A penalty is no sum over images. So one more pass finds its slope in every output beforehand."""
        self.passes.loss += 1
        with torch.no_grad():
            outputs = self.batcher.fit(
                lambda: [self._forward(point.detach(), self.images[p]) for p in self._parts()]
            )
        if self.ranks.size > 1:
            outputs = moved(self.ranks.all_gather(moved(outputs, torch.device("cpu"))), point.device)
        logits, features = (torch.cat(pieces).requires_grad_() for pieces in zip(*outputs, strict=True))
        loss, total = self._penalised(logits, features, penalty)
        slopes = torch.autograd.grad(total, (logits, features), materialize_grads=True)

        def pulled_back() -> Tensor:
            gradient = torch.zeros_like(point)
            for part in self._parts():
                pairs = zip(self._forward(point, self.images[part]), slopes, strict=True)
                first, second = ((output * slope[part]).sum() for output, slope in pairs)
                gradient += torch.autograd.grad(first + second, point)[0]
            return gradient

        return loss, self.ranks.sum(self.batcher.fit(pulled_back))[0]

    def _penalised(self, logits: Tensor, features: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor]:
        losses = F.cross_entropy(logits, self.labels, reduction="none").view(self.domains, -1).mean(dim=1)
        loss = losses.mean()
        return loss.detach(), loss + penalty(features.unflatten(0, (self.domains, -1)), losses)

    def _forward(self, point: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Only the model runs in bf16. Covariances and the methods' projections need more than 3 digits."""
        with torch.autocast(point.device.type, torch.bfloat16, enabled=self.bf16):
            logits, features = self.model(point, images, with_features=True)
        return logits.to(point.dtype), features.to(point.dtype)
