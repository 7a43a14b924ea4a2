"""The billiard table, and the reasons why a ball stops on it."""

from dataclasses import dataclass
from enum import StrEnum

from torch import Tensor

from carom.billiard.geometry.krylov import Basis

# A wall point's loss lies at most this share of Δℓ below the threshold, and never above it.
WALL_TOLERANCE = 0.05


@dataclass(frozen=True)
class Table:
    """The points θ₀ + Qz whose loss is at most ℓ_th."""

    start: Tensor
    basis: Basis
    start_loss: float
    threshold: float
    tolerance: float

    def point(self, position: Tensor) -> Tensor:
        """θ₀ + Qz, rounded once, so that a position always gives the same parameters."""
        return (self.start + self.basis.lift(position)).to(self.start.dtype)


class Status(StrEnum):
    """Whether the ball is still rolling, or why it stopped."""

    ROLLING = "rolling"
    COMPLETE = "complete"
    NO_WALL = "no_wall"
    CLIFF = "cliff"
    GRAZING = "grazing"
    NO_NORMAL = "no_normal"
    ZERO_GRADIENT = "zero_gradient"

    @property
    def meaning(self) -> str:
        return {
            Status.ROLLING: "more bounces are to come",
            Status.COMPLETE: "every bounce was made",
            Status.NO_WALL: "the loss never reaches the threshold in this direction",
            Status.CLIFF: "the loss jumps past the threshold or stops being finite, so there is no wall",
            Status.GRAZING: "the ball runs along the wall without striking it",
            Status.NO_NORMAL: "the wall's normal has no part in the subspace",
            Status.ZERO_GRADIENT: "the gradient is zero, so it gives no direction",
        }[self]
