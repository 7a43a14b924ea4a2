"""The default wall search: fit a curve to what is known of the ray, and try where it meets the wall."""

import math
from collections.abc import Callable

from carom.billiard.geometry.search.ray import MAX_PASSES, REACH, Ray, Trial, collapsed
from carom.billiard.geometry.table import Status

Curve = Callable[[float], float]

# Safeguards against a bad fit. Before a bracket exists, a step grows by a factor within _GROWTH. Inside
# one, it keeps _MARGIN of the width from each end, and bisects if _PATIENCE trials have not halved it.
_GROWTH = (1.001, 8.0)
_MARGIN = 0.001
_PATIENCE = 3


def first_step(ray: Ray, h: float) -> float:
    """The first step to try: h, or less where the known slope and curvature put the wall nearer."""
    return max(_crossing(ray, _fit(ray, []), 0.0, h), 1e-6 * min(h, 1.0))


def interpolate(ray: Ray, h: float) -> Trial | Status:
    """Finds the wall by safeguarded interpolation, or returns why there is none."""
    low, high = 0.0, math.inf
    finite: list[Trial] = []
    widths: list[float] = []
    step = first_step(ray, h)
    for count in range(1, MAX_PASSES + 1):
        trial = ray.trial(step)
        if trial.arrived:
            return trial
        low, high = (step, high) if trial.miss < 0 else (low, step)
        if math.isfinite(trial.loss):
            finite.append(trial)

        if math.isinf(high):
            if low > REACH * max(h, 1.0):
                break
            least = _GROWTH[0] if count <= _PATIENCE else 2.0
            step = _crossing(ray, _fit(ray, finite), least * low, _GROWTH[1] * low)
            continue
        if collapsed(low, high):
            break
        width = high - low
        widths.append(width)
        stalled = len(widths) > _PATIENCE and width > widths[-1 - _PATIENCE] / 2
        if stalled or not math.isfinite(trial.loss):
            step = low + width / 2
        else:
            step = _crossing(ray, _fit(ray, finite), low + _MARGIN * width, high - _MARGIN * width)
    return Status.NO_WALL if math.isinf(high) else Status.CLIFF


def _fit(ray: Ray, trials: list[Trial]) -> Curve:
    """The loss along the ray, as well as the trials so far tell it.

    At first the start's loss and slope are most of what is known, so the curve is ℓ(0) + slope·α + κ·α²/2,
    with κ from the basis, then from one trial, then as a line through two. But far from its start a loss
    is no parabola (cross-entropy grows linearly), so later curves rest on the three trials that are
    nearest to the latest.
    """
    if len(trials) >= 3:
        nearest = sorted(trials, key=lambda trial: abs(trial.step - trials[-1].step))[:3]
        return _through({trial.step: trial.loss for trial in nearest})
    known = {t.step: 2 * ((t.loss - ray.loss) / t.step - ray.slope) / t.step for t in trials}
    curvature = _through(known or {0.0: ray.curvature})
    return lambda step: ray.loss + step * (ray.slope + step * curvature(step) / 2)


def _through(points: dict[float, float]) -> Curve:
    """Lagrange's polynomial through the points."""
    return lambda x: sum(
        y * math.prod((x - b) / (a - b) for b in points if b != a) for a, y in points.items()
    )


def _crossing(ray: Ray, curve: Curve, low: float, high: float) -> float:
    """Where the curve first rises to the aim, or the nearer end if that is not in [low, high]."""

    def short(step: float) -> bool:
        return curve(step) < ray.aim(step)

    # A cubic can cross twice, so walk a grid to the first crossing before bisecting. No pass is spent.
    grid = (low + (high - low) * i / 32 for i in range(1, 33))
    high = next((step for step in grid if not short(step)), high)
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if short(middle) else (low, middle)
    return high
