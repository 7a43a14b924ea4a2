"""Sharpness-aware gradient matching (Wang et al., 2023)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from carom.errors import require_positive
from carom.methods.sam import unit

if TYPE_CHECKING:
    from torch import Tensor

    from carom.methods.interface import BatchLoss


@dataclass(frozen=True)
class SAGM:
    """Steps with the mean of g and ∇L(θ + (ρ/‖g‖ − α)g)."""

    rho: float
    alpha: float

    def __post_init__(self) -> None:
        require_positive("SAGM's rho", self.rho, or_zero=True)
        require_positive("SAGM's alpha", self.alpha, or_zero=True)

    def gradient(self, batch: BatchLoss, point: Tensor) -> tuple[Tensor, Tensor]:
        loss, plain = batch.loss_and_gradient(point)
        _, perturbed = batch.loss_and_gradient(point + self.rho * unit(plain) - self.alpha * plain)
        return loss, (plain + perturbed) / 2
