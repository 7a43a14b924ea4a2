"""How far an accuracy can be trusted, and how well probabilities match it."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

BINS = 15
_Z = NormalDist().inv_cdf(0.975)


def interval(correct: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval of an accuracy, as fractions. Without images it is all of 0 to 1."""
    # scipy has it for whole numbers only, and takes a second to import.
    if not count:
        return 0.0, 1.0
    middle, reach = correct + _Z**2 / 2, _Z * (correct * (count - correct) / count + _Z**2 / 4) ** 0.5
    low, high = (float(end / (count + _Z**2)) for end in (middle - reach, middle + reach))
    return low if correct else 0.0, high if correct < count else 1.0


def paired_interval(groups: Sequence[NDArray[np.float64]]) -> tuple[float, tuple[float, float]]:
    """The mean of the groups' mean differences, each from pairs on one image, and its 95% interval."""
    mean = float(np.mean([group.mean() for group in groups]))
    reach = _Z * float(sum(group.var() / max(1, len(group) - 1) for group in groups)) ** 0.5 / len(groups)
    return mean, (max(-1.0, mean - reach), min(1.0, mean + reach))


def calibration_bins(
    confidence: ArrayLike, correct: ArrayLike
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """The count, mean confidence and accuracy in each of 15 equal bins of confidence that is not empty."""
    confidence, correct = np.asarray(confidence, float), np.asarray(correct, float)
    bins = np.digitize(confidence, np.linspace(0, 1, BINS + 1)[1:-1], right=True)
    counts = np.bincount(bins)
    used = counts > 0
    stated, reached = (np.bincount(bins, values)[used] / counts[used] for values in (confidence, correct))
    return counts[used], stated, reached


def calibration_error(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over the images' bins."""
    counts, stated, reached = calibration_bins(confidence, correct)
    return float(np.average(abs(stated - reached), weights=counts))
