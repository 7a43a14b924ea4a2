"""One step's batch as a function of the parameters, whatever share of it fits in memory."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.geometry.flat import FlatModel
from carom.geometry.objective import Passes
from carom.methods.interface import Penalty


@dataclass(frozen=True)
class Minibatch:
    """Equally many images from each of the `domains`, in turn. One micro-batch's graph is alive at a time."""

    model: FlatModel
    images: Tensor
    labels: Tensor
    domains: int
    micro_batch: int
    passes: Passes
    bf16: bool = False

    def loss_and_gradient(self, point: Tensor, penalty: Penalty | None = None) -> tuple[Tensor, Tensor]:
        self.passes.gradient += 1
        point = point.detach().requires_grad_()
        if penalty is None:
            return self._accumulated(point)
        if len(self.images) > self.micro_batch:
            return self._replayed(point, penalty)
        loss, total = self._penalised(*self._forward(point, self.images), penalty)
        return loss, torch.autograd.grad(total, point)[0]

    def _accumulated(self, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradient = point.new_zeros(()), torch.zeros_like(point)
        parts = zip(self.images.split(self.micro_batch), self.labels.split(self.micro_batch), strict=True)
        for images, labels in parts:
            share = F.cross_entropy(self._forward(point, images)[0], labels, reduction="sum") / len(
                self.labels
            )
            gradient += torch.autograd.grad(share, point)[0]
            loss += share.detach()
        return loss, gradient

    def _replayed(self, point: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor]:
        """A penalty is no sum over images. So one more pass finds its slope in every output beforehand."""
        self.passes.loss += 1
        parts = self.images.split(self.micro_batch)
        with torch.no_grad():
            pieces = zip(*(self._forward(point.detach(), images) for images in parts), strict=True)
            logits, features = (torch.cat(piece).requires_grad_() for piece in pieces)
        loss, total = self._penalised(logits, features, penalty)
        slopes = torch.autograd.grad(total, (logits, features), materialize_grads=True)
        gradient = torch.zeros_like(point)
        for images, *shares in zip(parts, *(slope.split(self.micro_batch) for slope in slopes), strict=True):
            first, second = (
                (output * share).sum()
                for output, share in zip(self._forward(point, images), shares, strict=True)
            )
            gradient += torch.autograd.grad(first + second, point)[0]
        return loss, gradient

    def _penalised(self, logits: Tensor, features: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor]:
        losses = F.cross_entropy(logits, self.labels, reduction="none").view(self.domains, -1).mean(dim=1)
        loss = losses.mean()
        return loss.detach(), loss + penalty(features.unflatten(0, (self.domains, -1)), losses)

    def _forward(self, point: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Only the model runs in bf16. Covariances and the methods' projections need more than 3 digits."""
        with torch.autocast(point.device.type, torch.bfloat16, enabled=self.bf16):
            logits, features = self.model(point, images, with_features=True)
        return logits.to(point.dtype), features.to(point.dtype)
