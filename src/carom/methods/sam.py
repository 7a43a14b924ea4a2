"""Sharpness-aware minimisation (Foret et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from carom.checks import (
    NonNegativeFloat,
)
from carom.methods.interface import Method

if TYPE_CHECKING:
    from torch import Tensor

    from carom.methods.interface import Batch


@dataclass(frozen=True)
class SAM(Method):
    """Steps with ∇L(θ + ρg/‖g‖): the gradient where, to first order, the loss is worst within ρ."""

    rho: NonNegativeFloat

    def gradient(self, batch: Batch, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradient = batch.loss_and_gradient(point)
        return loss, batch.loss_and_gradient(point + self.rho * unit(gradient))[1]


def unit(vector: Tensor) -> Tensor:
    """v/‖v‖, and zero for zero."""
    return vector / vector.norm().clamp_min(1e-30)
