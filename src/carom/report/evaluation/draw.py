"""An evaluation's figures: the gallery of mistakes, the reliability diagram and the confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL.Image import Image

from carom.records.accuracy import BINS, interval
from carom.records.evaluation import ConfidenceBin, Mistake
from carom.report.document import visible
from carom.report.figures import BLUE, GREY, RED

_ACROSS = 8
# Inches of a gallery's image, of the gap beside it, and of the two lines below it.
_SIDE, _GAP, _LINES = 1.35, 0.15, 0.5


def gallery(mistakes: Sequence[Mistake], thumbnails: Sequence[Image]) -> Figure:
    """Draws each mistake's image above its number, its true class and the model's answer."""
    across, down = min(_ACROSS, len(mistakes)), -(-len(mistakes) // _ACROSS)
    width, height = across * (_SIDE + _GAP), down * (_SIDE + _LINES)
    figure = Figure((width, height))
    for place, (mistake, image) in enumerate(zip(mistakes, thumbnails, strict=True)):
        row, column = divmod(place, _ACROSS)
        left, bottom = column * (_SIDE + _GAP) + 0.02, height - row * (_SIDE + _LINES) - _SIDE - 0.02
        axes = figure.add_axes((left / width, bottom / height, _SIDE / width, _SIDE / height), anchor="SW")
        axes.imshow(image, interpolation="none")
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_color("#ccc")
        true = f"{place + 1}. {_cut(mistake.true, 17)}"
        answer = f"→ {_cut(mistake.predicted, 13)} {mistake.confidence:.0%}"
        for line, (text, colour) in enumerate([(true, "black"), (answer, RED)], 1):
            figure.text(left / width, (bottom - 0.17 * line) / height, text, color=colour, size=8.5)
    return figure


def reliability(bins: Sequence[ConfidenceBin]) -> Figure:
    """Draws each bin's accuracy against its mean confidence, above the bins' counts."""
    figure = Figure((4.6, 5.2), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    stated = np.array([each.confidence for each in bins])
    low, high = np.transpose([interval(round(each.accuracy * each.images), each.images) for each in bins])
    above.plot([0, 100], [0, 100], color=GREY, ls="--", lw=1)
    above.vlines(100 * stated, 100 * low, 100 * high, color=BLUE, alpha=0.4)
    above.plot(100 * stated, [100 * each.accuracy for each in bins], "o", color=BLUE, markersize=5)
    above.set(xlim=(-2, 102), ylim=(-2, 102), ylabel="accuracy (%)")
    above.grid(color="#eee")
    middles = (np.ceil(stated * BINS) - 0.5) / BINS
    below.bar(100 * middles, [each.images for each in bins], 90 / BINS, color=BLUE)
    below.set(xlabel="confidence (%)", ylabel="images")
    below.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    return figure


def named_confusion(
    matrix: NDArray[np.int64], names: Sequence[str], rows: Sequence[int], columns: Sequence[int]
) -> Figure:
    """Draws some rows and columns of the matrix, with the classes' names and the counts."""
    counts, shares = (whole[np.ix_(rows, columns)] for whole in (matrix, _shares(matrix)))
    cell = max(0.27 if len(columns) > 12 else 0.45, 0.1 + 0.07 * len(str(counts.max())))
    margin = 0.6 + 0.075 * max(len(_cut(names[label], 24)) for label in columns)
    figure = Figure((margin + cell * len(columns), margin + cell * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(shares, cmap="Blues", norm=_scale())
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 35 else "black"
        axes.text(
            column + 0.5, row + 0.5, counts[row, column], color=colour, size=8, ha="center", va="center"
        )
    axes.set_xticks(np.arange(len(columns)) + 0.5, [_cut(names[label], 24) for label in columns], rotation=90)
    axes.set_yticks(np.arange(len(rows)) + 0.5, [_cut(names[label], 24) for label in rows])
    axes.set(xlabel="predicted", ylabel="true", ylim=(len(rows), 0))
    return figure


def whole_confusion(matrix: NDArray[np.int64]) -> Figure:
    """Draws the matrix with a dot for each cell, where the classes are too many to name."""
    figure = Figure((8.6, 7.6), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(_shares(matrix), cmap="Blues", norm=_scale(), interpolation="none")
    figure.colorbar(image, ticks=[0, 1, 5, 10, 25, 50, 100], label="% of the true class", shrink=0.6)
    axes.set(xlabel="predicted", ylabel="true")
    return figure


def _shares(matrix: NDArray[np.int64]) -> NDArray[np.float64]:
    return 100 * matrix / matrix.sum(1, keepdims=True).clip(1)


def _scale() -> PowerNorm:
    # The square root keeps a confusion of a few per cent visible.
    return PowerNorm(0.5, 0, 100)


def _cut(name: str, length: int) -> str:
    """Shortens a name in its middle, since long names often differ only at their ends."""
    name, start = visible(name), length // 2
    return name if len(name) <= length else f"{name[:start]}…{name[start + 1 - length :]}"
