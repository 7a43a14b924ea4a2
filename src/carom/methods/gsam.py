"""Surrogate gap guided sharpness-aware minimisation (Zhuang et al., 2022)."""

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
class GSAM(Method):
    """Steps with SAM's g_p minus α times the part of g orthogonal to it, which narrows L(θ_p) − L(θ)."""

    rho: NonNegativeFloat
    alpha: NonNegativeFloat

    def gradient(self, batch: Batch, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, plain = batch.loss_and_gradient(point)
        _, perturbed = batch.loss_and_gradient(point + self.rho * unit(plain))
        along = unit(perturbed)
        return loss, perturbed - self.alpha * (plain - (plain @ along) * along)
