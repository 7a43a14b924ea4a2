"""Drawing a comparison's figures, with a panel for each target."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from carom.records.measurement import Table
from carom.report.figures import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, column, wrapped
from carom.report.grouping import grouped

_STYLES: dict[str, dict[str, Any]] = {
    "hgprompt": {"color": BLUE, "marker": "o", "zorder": 5},
    "spot": {"color": ORANGE, "marker": "s"},
    "panda": {"color": GREEN, "marker": "^"},
    "uniform": {"color": GREY, "marker": "x"},
    "best_single": {"color": RED, "marker": "D"},
    "h_only": {"color": PURPLE, "marker": "v"},
    "alignment_only": {"color": "black", "marker": "+"},
}
_COLUMNS = 4
_ACCURACY = "test accuracy (%)"
# In points. A closer view would make a few images look like a finding.
_LEAST_SPAN = 6


def ablation_figure(rows: Table) -> Figure:
    def panel(axes: Axes, own: Table) -> None:
        _accuracy(axes, np.arange(len(own)), own, ls="", **_STYLES["hgprompt"])
        axes.set_xticks(
            range(len(own)), [str(row["terms"]).replace(" ", "\n") for row in own], fontsize="small"
        )
        axes.set_xlim(-0.5, len(own) - 0.5)
        _widen(axes)

    return _panels(rows, panel, "", _ACCURACY)


def lambda_figure(rows: Table) -> Figure:
    values = sorted({row["lambda"] for row in rows if "lambda" in row})

    def panel(axes: Axes, own: Table) -> None:
        # Evenly spaced, since 0 has no place on a logarithmic axis.
        _curves(axes, own, lambda row: values.index(row["lambda"]))
        axes.set_xticks(range(len(values)), [f"{value:g}" for value in values], fontsize="small")

    return _panels(rows, panel, "λ", _ACCURACY)


def source_count_figure(rows: Table) -> Figure:
    def panel(axes: Axes, own: Table) -> None:
        _curves(axes, own, lambda row: row["sources"])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))

    return _panels(rows, panel, "number of sources", _ACCURACY)


def weights_figure(rows: Table) -> Figure:
    def panel(axes: Axes, own: Table) -> None:
        alone = {row["source"]: row["accuracy_alone"] for row in own}
        names = sorted(alone, key=lambda name: -alone[name])
        axes.bar(
            range(len(names)), [100 * alone[n] for n in names], color="#d5d9de", label="the source alone"
        )
        labels = [
            wrapped(name, 18, lines=1) if len(name) <= 18 else f"…{wrapped(name[-17:], 18)}" for name in names
        ]
        axes.set_xticks(
            range(len(names)), labels, rotation=60, ha="right", rotation_mode="anchor", fontsize="small"
        )
        right = axes.twinx()
        for series in grouped(own, lambda row: row["weighting"]):
            series.sort(key=lambda row: names.index(row["source"]))
            places, name = [names.index(row["source"]) for row in series], series[0]["weighting"]
            right.plot(places, column(series, "weight"), label=name, lw=1, ms=4, **_STYLES.get(name, {}))
        right.set_ylim(-0.04, 1.04)

    most = max(len({row["source"] for row in own}) for own in grouped(rows, lambda row: row["task"]))
    ylabel = "test accuracy (%), and weight on the right"
    return _panels(rows, panel, "source", ylabel, (max(2.6, 1.1 + 0.17 * most), 2.6))


def _curves(axes: Axes, own: Table, place: Callable[[dict[str, Any]], float]) -> None:
    for series in grouped(own, lambda row: row["weighting"]):
        if (name := series[0]["weighting"]) == "scratch":
            axes.axhline(100 * series[0]["test_accuracy"], color="black", ls=":", lw=1, label=name)
        else:
            _accuracy(axes, list(map(place, series)), series, label=name, **_STYLES.get(name, {}))
    _widen(axes)


def _widen(axes: Axes) -> None:
    low, high = axes.get_ylim()
    half = max(high - low, _LEAST_SPAN) / 2
    # Half a point beyond 0 and 100 leaves room for a marker there.
    middle = min(max((low + high) / 2, half - 0.5), 100.5 - half)
    axes.set_ylim(max(middle - half, -0.5), min(middle + half, 100.5))


def _accuracy(axes: Axes, places: Any, rows: Table, **style: Any) -> None:
    means, errors = (100 * column(rows, name) for name in ("test_accuracy", "standard_error"))
    axes.errorbar(places, means, np.nan_to_num(errors), lw=1.2, ms=4, **style)
    axes.grid(axis="y", color="#e5e5e5", lw=0.6)
    axes.margins(y=0.12)


def _panels(
    rows: Table,
    draw: Callable[[Axes, Table], None],
    xlabel: str,
    ylabel: str,
    size: tuple[float, float] = (2.5, 1.9),
) -> Figure:
    tasks = grouped(rows, lambda row: row["task"])
    down = -(-len(tasks) // _COLUMNS)
    columns = -(-len(tasks) // down)
    figure = Figure((max(4.4, 0.4 + size[0] * columns), 0.8 + size[1] * down), layout="constrained")
    panels = figure.subplots(down, columns, squeeze=False).ravel()
    for axes, own in zip(panels, tasks, strict=False):
        draw(axes, own)
        axes.set_title(wrapped(own[0]["task"], 26))
    for axes in panels[len(tasks) :]:
        axes.set_axis_off()
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel(ylabel, fontsize="medium")
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    if handles := {label: handle for own in pairs for handle, label in own}:
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=2 * columns, frameon=False)
    return figure
