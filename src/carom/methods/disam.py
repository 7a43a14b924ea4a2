"""Domain-inspired sharpness-aware minimisation (Zhang et al., 2024)."""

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
class DISAM(Method):
    """SAM, perturbed along ∇(L − weight·Var), with the population variance of the domains' losses."""

    rho: NonNegativeFloat
    weight: NonNegativeFloat

    def gradient(self, batch: Batch, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, uphill = batch.loss_and_gradient(point, self._penalty)
        return loss, batch.loss_and_gradient(point + self.rho * unit(uphill))[1]

    def _penalty(self, _features: Tensor, losses: Tensor) -> Tensor:
        return -self.weight * losses.var(correction=0)
