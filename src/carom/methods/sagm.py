"""Sharpness-aware gradient matching (Wang et al., 2023)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from carom.checks import (
    NonNegativeFloat,
)
from carom.methods.interface import Method
from carom.methods.sam import unit

if TYPE_CHECKING:
    from torch import Tensor

    from carom.methods.interface import Batch


@dataclass(frozen=True)
class SAGM(Method):
    """Steps with the mean of g and ∇L(θ + (ρ/‖g‖ − α)g)."""

    rho: NonNegativeFloat
    alpha: NonNegativeFloat

    def gradient(self, batch: Batch, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, plain = batch.loss_and_gradient(point)
        _, perturbed = batch.loss_and_gradient(point + self.rho * unit(plain) - self.alpha * plain)
        return loss, (plain + perturbed) / 2
