"""The loss along one direction, and the rule for having arrived at the wall."""

import math
from collections.abc import Callable
from dataclasses import dataclass

# Bounds that end every search: its loss passes, and how far it looks, in units of max(h, 1).
MAX_PASSES = 80
REACH = 1e6


@dataclass(frozen=True)
class Trial:
    step: float
    loss: float
    miss: float
    """The loss less its aim: negative short of the wall, positive beyond it, infinite if not finite."""
    arrived: bool


@dataclass(frozen=True)
class Ray:
    """ℓ(θ + αp) for α ≥ 0, with what is known at α = 0: the loss, its slope and a guess at its curvature."""

    loss_at: Callable[[float], float]
    loss: float
    slope: float
    curvature: float
    threshold: float
    tolerance: float

    def floor(self, step: float) -> float:
        """The least loss that counts as the wall at this step.

        That is ℓ_th − tolerance, except just after a bounce, when the ball is itself within the band.
        There the loss must also have won back three quarters of the descent that the first slope
        promised. On a parabola this rules out the first three quarters of the chord, however shallow.
        """
        return max(self.threshold - self.tolerance, self.loss + min(self.slope, 0.0) * step / 4)

    def aim(self, step: float) -> float:
        return (self.floor(step) + self.threshold) / 2

    def trial(self, step: float) -> Trial:
        """Measures the loss at a step, in one pass, and judges it."""
        return self.judge(step, self.loss_at(step))

    def judge(self, step: float, loss: float) -> Trial:
        """Compares a loss with the wall's band. A loss that is not finite counts as outside."""
        if not math.isfinite(loss):
            return Trial(step, math.inf, math.inf, arrived=False)
        return Trial(step, loss, loss - self.aim(step), self.floor(step) <= loss <= self.threshold)


def collapsed(low: float, high: float) -> bool:
    """Whether a bracket is so narrow that the loss must jump across the band within it."""
    return high - low <= 1e-13 * high
