"""How far an accuracy can be trusted, and how well probabilities match it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

BINS = 15


def interval(correct: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval of an accuracy, as fractions. Without images it is all of 0 to 1."""
    # Imported here, since it takes most of a second.
    from scipy.stats import binomtest

    if not count:
        return 0.0, 1.0
    low, high = binomtest(int(correct), int(count)).proportion_ci(method="wilson")
    return float(low), float(high)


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
