"""The billiard table: the points θ₀ + Qz whose loss is at most ℓ_th."""

from dataclasses import dataclass

from torch import Tensor

from carom.geometry.krylov import Basis

# A wall point's loss lies at most this share of Δℓ below the threshold, and never above it.
WALL_TOLERANCE = 0.05


@dataclass(frozen=True)
class Table:
    start: Tensor
    basis: Basis
    start_loss: float
    threshold: float
    tolerance: float

    def point(self, position: Tensor) -> Tensor:
        """θ₀ + Qz, rounded once, so that a position always gives the same parameters."""
        return (self.start + self.basis.lift(position)).to(self.start.dtype)
