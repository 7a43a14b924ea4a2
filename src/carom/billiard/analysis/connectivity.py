"""Loss and accuracy along the ball's path, and along the straight line between two points."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from carom.billiard.analysis.probe import Probe
from carom.billiard.analysis.settings import AnalysisSettings
from carom.billiard.analysis.subject import Subject
from carom.billiard.geometry.trajectory import Trajectory
from carom.progress import progress_bar
from carom.records.measurement import Measurement, Table


def corners(trajectory: Trajectory) -> list[Tensor]:
    """The coordinates of θ₀ and of each wall."""
    return [torch.zeros_like(trajectory.ball.position), *(wall.ball.position for wall in trajectory.walls)]


def connectivity(subject: Subject, settings: AnalysisSettings) -> Measurement:
    """Measures loss and accuracy along every chord, and then straight from θ₀ to the last wall."""
    table, ends, steps = subject.trajectory.table, corners(subject.trajectory), settings.chord_points
    stops, travelled = [(0.0, 0.0, ends[0])], 0.0
    for done, (one, other) in enumerate(pairwise(ends)):
        length = float((other - one).norm())
        for step in range(1, steps + 1):
            share = step / steps
            stops.append((done + share, travelled + share * length, torch.lerp(one, other, share)))
        travelled += length
    rows = []
    with progress_bar("along the trajectory", "points", len(stops)) as bar:
        for bounce, distance, position in stops:
            rows.append({"bounce": bounce, "travelled": distance, **subject.probe(table.point(position))})
            bar.update()
    shortcut = barrier(subject.probe, table.start, table.point(ends[-1]), settings.grid)
    lowest = min(rows, key=lambda row: torch.inf if row["target_loss"] is None else row["target_loss"])
    summary = {
        "threshold": table.threshold,
        "walls": len(ends) - 1,
        "highest_train_loss": _highest([row["train_loss"] for row in rows]),
        "start_target_loss": rows[0]["target_loss"],
        "lowest_target_loss": lowest["target_loss"],
        "lowest_at_bounce": lowest["bounce"],
    }
    return Measurement("connectivity", summary | shortcut.summary, {"trajectory": rows, **shortcut.tables})


def barrier(probe: Probe, one: Tensor, other: Tensor, points: int) -> Measurement:
    """Measures loss and accuracy along the straight line between two points, and their barriers.

    A barrier is the most by which a point of the line is worse than the mix of its ends' values.
    """
    rows = []
    with progress_bar("along the straight line", "points", points) as bar:
        for step in range(points):
            share = step / (points - 1)
            point = torch.lerp(one.double(), other.double(), share).to(one.dtype)
            rows.append({"fraction": share, **probe(point)})
            bar.update()
    summary = {f"{name}_barrier": _height(rows, name) for name in rows[0] if name != "fraction"}
    return Measurement("barrier", {"distance": float((other - one).norm()), **summary}, {"line": rows})


def _height(rows: Table, name: str) -> float | None:
    if any(row[name] is None for row in rows):
        return None
    first, last, worse = rows[0][name], rows[-1][name], 1 if name.endswith("loss") else -1
    heights = [worse * (row[name] - first - row["fraction"] * (last - first)) for row in rows[1:-1]]
    return float(max(0, *heights))


def _highest(values: list[Any]) -> float | None:
    return None if None in values else max(values)
