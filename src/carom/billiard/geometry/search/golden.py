"""The paper's wall search, kept as the reference: Algorithm 2's bracket, then golden section."""

import math

from carom.billiard.geometry.search.ray import MAX_PASSES, REACH, Ray, Trial, collapsed
from carom.billiard.geometry.table import Status

_RATIO = (math.sqrt(5) - 1) / 2


def golden(ray: Ray, h: float) -> Trial | Status:
    """Finds the wall by bracketing and golden section, stopping at the first trial that is on it."""
    bracket = _bracket(ray, h)
    return _section(ray, *bracket) if isinstance(bracket, tuple) else bracket


def _bracket(ray: Ray, h: float) -> tuple[float, float] | Trial | Status:
    """Brackets the wall by Algorithm 2: from inside, go on by strides that double; from outside, halve."""
    trial = ray.trial(h)
    inside, stride = trial.miss < 0, h
    for _ in range(MAX_PASSES):
        if trial.arrived:
            return trial
        if (trial.miss < 0) != inside:
            return (trial.step - stride, trial.step) if inside else (trial.step, 2 * trial.step)
        if inside and trial.step > REACH * max(h, 1.0):
            break
        stride *= 2
        trial = ray.trial(trial.step + stride if inside else trial.step / 2)
    return Status.NO_WALL if inside else Status.CLIFF


def _section(ray: Ray, low: float, high: float) -> Trial | Status:
    """Minimises the distance to the wall's loss over the bracket.

    That distance is not unimodal where the bracket holds the chord's lowest point. So two trials on one
    side of the wall are ranked by position, which agrees with plain golden section wherever that works.
    """
    left: Trial | None = None
    right: Trial | None = None
    for _ in range(MAX_PASSES):
        if left is None:
            trial = left = ray.trial(high - _RATIO * (high - low))
        else:
            trial = right = ray.trial(low + _RATIO * (high - low))
        if trial.arrived:
            return trial
        if right is None:
            continue
        if left.miss > 0 or (right.miss > 0 and -left.miss < right.miss):
            high, left, right = right.step, None, left
        else:
            low, left, right = left.step, right, None
        if collapsed(low, high):
            break
    return Status.CLIFF
