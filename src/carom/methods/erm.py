"""Empirical risk minimisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from carom.methods.interface import BatchLoss


@dataclass(frozen=True)
class ERM:
    """Steps with ∇L(θ)."""

    def gradient(self, batch: BatchLoss, point: Tensor) -> tuple[Tensor, Tensor]:
        return batch.loss_and_gradient(point)
