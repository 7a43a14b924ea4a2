"""Training and target loss over a plane of the subspace that passes through θ₀."""

import itertools

import torch
from torch import Tensor

from carom.billiard.analysis.connectivity import corners
from carom.billiard.analysis.settings import AnalysisSettings
from carom.billiard.analysis.subject import Subject
from carom.billiard.geometry.bounce import Ball, ray_from
from carom.billiard.geometry.search.interpolate import interpolate
from carom.billiard.geometry.table import Status
from carom.progress import progress_bar
from carom.records.measurement import Measurement

# The margin beyond the wall on each side, as a share of the table's width.
_MARGIN = 0.2


def landscape(subject: Subject, settings: AnalysisSettings) -> Measurement:
    """Measures loss and accuracy on a grid over the plane, and projects the ball's path onto it."""
    table, path = subject.trajectory.table, torch.stack(corners(subject.trajectory))
    axes = _axes(subject, settings.plane, path)
    shadow = path @ axes.T
    away = (path - shadow @ axes).norm(dim=1)
    in_plane = away <= 1e-9 * path.norm(dim=1)
    framed = torch.cat([_rim(subject, axes), shadow if settings.plane == "path" else shadow[in_plane]])
    low, high = framed.min(0).values, framed.max(0).values
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    xs, ys = (
        torch.linspace(a, b, settings.grid, dtype=torch.float64) for a, b in zip(low, high, strict=True)
    )
    grid = []
    with progress_bar("landscape", "points", settings.grid**2) as bar:
        for y, x in itertools.product(ys.tolist(), xs.tolist()):
            grid.append({"x": x, "y": y, **subject.probe(table.point(x * axes[0] + y * axes[1]))})
            bar.update()
    walls = [
        {"bounce": bounce, "x": x, "y": y, "off_plane": 0.0 if in_plane[bounce] else float(away[bounce])}
        for bounce, (x, y) in enumerate(shadow.tolist())
    ]
    summary = {"plane": settings.plane, "threshold": table.threshold, "start_loss": table.start_loss}
    summary["start_target_loss"] = subject.probe(table.start)["target_loss"]
    return Measurement("landscape", summary, {"grid": grid, "path": walls})


def _axes(subject: Subject, plane: str, path: Tensor) -> Tensor:
    """The plane's axes, as two orthonormal rows of coordinates.

    Where the plane's vectors span too little, g and Hg fill in.
    """
    basis = subject.trajectory.table.basis
    first = path[1] if len(path) > 1 else subject.trajectory.ball.direction
    if plane == "target":
        wanted = [first, basis.project(subject.target_gradient.gradient)]
    elif plane == "path":
        _, sizes, directions = torch.linalg.svd(path, full_matrices=False)
        wanted = [*directions[sizes > 1e-9 * sizes[0]], first]
    else:
        wanted = [first, *path[2:]]
    found: list[Tensor] = []
    for vector in (*wanted, *torch.eye(len(basis), dtype=torch.float64)):
        rest = vector - sum((row @ vector) * row for row in found)
        if len(found) < 2 and rest.norm() > 1e-6 * vector.norm():
            found.append(rest / rest.norm())
    axes = torch.stack(found)
    # A table is far longer than wide. Along the axes of its curvature, a coarse grid resolves both ways.
    axes = torch.linalg.eigh(axes @ basis.curvature @ axes.T).eigenvectors.flip(1).T @ axes
    return axes * torch.where(axes[:, :1] > 0, -1, 1)


def _rim(subject: Subject, axes: Tensor) -> Tensor:
    """Eight points of the wall, which frame the picture: along the axes, and then between them."""
    table, h = subject.trajectory.table, subject.billiard.h
    gradient = table.basis.project(subject.source.loss_and_gradient(table.start)[1])
    with progress_bar("finding the wall", "rays", 8) as bar:

        def reach(towards: Tensor) -> float | None:
            direction = towards @ axes / towards.norm()
            ball = Ball(torch.zeros_like(direction), direction, table.start_loss, gradient)
            found = interpolate(ray_from(subject.source, table, ball), h)
            bar.update()
            return None if isinstance(found, Status) else found.step / float(towards.norm())

        compass = torch.tensor([[1, 0], [0, 1], [-1, 0], [0, -1]], dtype=torch.float64)
        steps = [reach(towards) for towards in compass]
        # A table may be open on one side.
        far = 2 * max((step for step in steps if step), default=h)
        straight = compass * torch.tensor([step or far for step in steps], dtype=torch.float64)[:, None]
        between = [min(reach(towards) or 1, 3) * towards for towards in straight + straight.roll(1, 0)]
    return torch.cat([straight, torch.stack(between)])
