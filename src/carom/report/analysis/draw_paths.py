"""Drawing loss and accuracy along the ball's path, and along a straight line."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from carom.records.measurement import Measurement, Table
from carom.report.figures import BLUE, GREY, RED, column


def paths(found: Measurement) -> Figure:
    """Draws loss above and accuracy below, for the trajectory if there is one, and for the line."""
    tables = list(found.tables.values())
    has_accuracy = bool(np.isfinite(column(tables[0], "train_accuracy")).any())
    widths, height = [2.4, 1] if len(tables) > 1 else [1], 3.9 if has_accuracy else 2.5
    figure = Figure((7.2 if len(tables) > 1 else 4.2, height), layout="constrained")
    panels = figure.subplots(
        2 if has_accuracy else 1, len(tables), sharex="col", sharey="row", squeeze=False, width_ratios=widths
    )
    _profile(panels[:, -1], found.tables["line"], "fraction", slice(None))
    panels[-1, -1].set_xlabel("from A to B")
    if (trajectory := found.tables.get("trajectory")) is not None:
        walls = slice(None, None, (len(trajectory) - 1) // found.summary["walls"])
        _profile(panels[:, 0], trajectory, "bounce", walls)
        for axes in panels[0]:
            axes.axhline(found.summary["threshold"], color=GREY, ls=":", lw=1.2, label="wall")
        panels[-1, 0].xaxis.set_major_locator(MaxNLocator(10, integer=True))
        panels[-1, 0].set_xlabel("along the trajectory: walls passed")
        panels[-1, -1].set_xlabel("straight from θ₀ to the last wall")
    for axes, name in zip(panels[:, 0], ("loss", "accuracy (%)"), strict=False):
        axes.set_ylabel(name)
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure


def _profile(panels: Iterable[Axes], table: Table, along: str, marked: slice) -> None:
    for axes, (quantity, scale) in zip(panels, (("loss", 1), ("accuracy", 100)), strict=False):
        for name, label, color, marker in (("train", "training", BLUE, "o"), ("target", "target", RED, "s")):
            values = scale * column(table, f"{name}_{quantity}")
            axes.plot(
                column(table, along), values, c=color, marker=marker, ms=3, markevery=marked, label=label
            )
        axes.grid(color="#e5e5e5", lw=0.6)
