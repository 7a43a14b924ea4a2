"""Mixup between source domains (Zhang et al., 2018; Yan et al., 2020)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carom.checks import PositiveFloat
from carom.methods.interface import Batch, Method, Task


@dataclass
class Mixup(Method):
    """Mixes each source's images and labels with the next one's in a random cycle, by a Beta(α, α) draw."""

    alpha: PositiveFloat
    least_domains = 2

    def setup(self, model: nn.Module, task: Task) -> None:
        self.task = task

    def prepare(self, batch: Batch, step: int) -> Batch:
        cycle = torch.randperm(self.task.domains)
        alpha = torch.tensor(self.alpha, dtype=torch.float64)
        shares = torch.distributions.Beta(alpha, alpha).sample(cycle.shape)

        def mixed(values: Tensor) -> Tensor:
            own = values[cycle].to(self.task.dtype)
            return own.roll(-1, 0).lerp(own, shares.to(own).view(-1, *[1] * (own.ndim - 1)))

        # Cross-entropy is linear in the labels, so mixing them mixes the losses.
        return batch.replace(mixed(batch.images), mixed(F.one_hot(batch.labels, self.task.classes)))
