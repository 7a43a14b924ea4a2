"""Drawing the training and the target loss over one plane, with the wall and the ball's path on both."""

from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.interpolate import RectBivariateSpline, RegularGridInterpolator

from carom.records.measurement import Measurement, Table
from carom.report.figures import RED, column

_FINE = 161
_ROUGH = "wall, roughly: raise the grid"
_OUTLINE = [patheffects.withStroke(linewidth=2.8, foreground="white")]
_STYLES: dict[str, dict[str, Any]] = {
    "wall": {"color": "black", "lw": 1.6},
    _ROUGH: {"color": "black", "lw": 1.0, "ls": ":"},
    "start θ₀": {"color": RED, "marker": "*", "ms": 12, "mec": "white", "mew": 0.7, "ls": ""},
    "path in the plane": {"color": RED, "marker": "o", "ms": 4, "lw": 1.5},
    "later path, projected": {"color": RED, "marker": "o", "ms": 3, "mfc": "white", "lw": 0.8, "ls": "--"},
}


def landscape(found: Measurement) -> Figure:
    grid, figure = found.tables["grid"], Figure((7.6, 3.5), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    train = _surface(grid, "train_loss")
    drawn = {wall := "wall" if _resolves_wall(found, train) else _ROUGH}
    for axes, title, surface in zip(
        panels, ("training", "target"), (train, _surface(grid, "target_loss")), strict=True
    ):
        if np.isfinite(surface[2]).any():
            filled = axes.contourf(*surface, levels=14, cmap="YlGnBu")
            figure.colorbar(filled, ax=axes, pad=0.02)
        if (train[2] < found.summary["threshold"]).any():
            line = {"linewidths": _STYLES[wall]["lw"], "linestyles": _STYLES[wall].get("ls", "-")}
            axes.contour(*train, levels=[found.summary["threshold"]], colors="black", **line)
        axes.plot(column(grid, "x"), column(grid, "y"), ".", color="#888", ms=1)
        axes.set(xlim=train[0][[0, -1]], ylim=train[1][[0, -1]], title=f"{title} loss")
        axes.set_xlabel("the plane's more curved axis")
        drawn |= _path(axes, found.tables["path"])
    panels[0].set_ylabel("its less curved axis")
    handles = [Line2D([], [], label=name, **style) for name, style in _STYLES.items() if name in drawn]
    figure.legend(handles=handles, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _surface(grid: Table, name: str) -> tuple[Any, Any, Any]:
    """Interpolates a loss over the grid by a bicubic spline, unless some of its values are not finite."""
    xs, ys = np.unique(column(grid, "x")), np.unique(column(grid, "y"))
    values = column(grid, name).reshape(len(ys), len(xs))
    if not np.isfinite(values).all():
        return xs, ys, values
    fine_x, fine_y = (np.linspace(axis[0], axis[-1], max(_FINE, len(axis))) for axis in (xs, ys))
    # A spline overshoots at a sharp bend, and would show a loss below zero.
    smooth = RectBivariateSpline(ys, xs, values)(fine_y, fine_x).clip(min(values.min(), 0), None)
    return fine_x, fine_y, smooth


def _resolves_wall(found: Measurement, train: tuple[Any, Any, Any]) -> bool:
    """Whether the surface has about the known losses at θ₀ and at the wall points in the plane."""
    (xs, ys, values), start, threshold = train, found.summary["start_loss"], found.summary["threshold"]
    known = [row for row in found.tables["path"] if not row["off_plane"]]
    drawn = RegularGridInterpolator((ys, xs), values)([(row["y"], row["x"]) for row in known])
    return bool((abs(drawn - [start, *[threshold] * (len(known) - 1)]) < (threshold - start) / 4).all())


def _path(axes: Axes, path: Table) -> set[str]:
    """Draws the ball's path, and returns the names of the styles that it used."""
    x, y, off = (column(path, name) for name in ("x", "y", "off_plane"))
    exact = int(np.argmax(off > 0)) if off.any() else len(path)
    pieces = {"later path, projected": slice(exact - 1, None), "path in the plane": slice(exact)}
    pieces = {name: piece for name, piece in pieces.items() if len(x[piece]) > 1} | {"start θ₀": slice(1)}
    for name, piece in pieces.items():
        axes.plot(x[piece], y[piece], **_STYLES[name])
    for wall in range(1, min(len(path), 13)):
        axes.annotate(
            str(wall), (x[wall], y[wall]), (3, 3), textcoords="offset points", size=7, path_effects=_OUTLINE
        )
    return set(pieces)
