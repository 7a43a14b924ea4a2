"""Playing the ball on any table, and the points that can be had from its path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from carom.geometry.billiard import Ball
from carom.geometry.explore import advance
from carom.geometry.objective import Objective, Passes
from carom.geometry.status import Status
from carom.geometry.table import WALL_TOLERANCE
from carom.geometry.trajectory import Trajectory, from_state, to_state
from carom.progress import progress_bar
from trials.arena import Arena


@dataclass(frozen=True)
class Path:
    """θ₀ and the walls, as whole parameter vectors, since a path may run through several subspaces."""

    corners: list[Tensor]
    passes: float

    @classmethod
    def of(cls, trajectory: Trajectory) -> "Path":
        walls = map(trajectory.parameters, range(len(trajectory)))
        return cls([trajectory.table.start, *walls], cost(trajectory.passes))

    @property
    def walls(self) -> list[Tensor]:
        return self.corners[1:]

    @property
    def middles(self) -> list[Tensor]:
        return [(one + other) / 2 for one, other in pairwise(self.corners)]

    @property
    def stops(self) -> list[Tensor]:
        """The middles and the walls, in the ball's order, as method=carom has them."""
        return [point for pair in zip(self.middles, self.walls, strict=True) for point in pair]

    @property
    def centre(self) -> Tensor:
        """The mean of all points on the chords: their middles, weighted by length."""
        if not self.walls:
            return self.corners[0]
        points = torch.stack(self.corners)
        lengths = points.diff(dim=0).norm(dim=1)
        return lengths / lengths.sum() @ (points[:-1] + points[1:]) / 2


def cost(passes: Passes) -> float:
    """In gradient passes. With a frozen backbone, a forward pass is half the arithmetic of one."""
    return passes.gradient + passes.hessian + passes.loss / 2


def kept(arena: Arena, name: str, make: Callable[[], Trajectory]) -> Trajectory:
    return from_state(arena.kept(name, lambda: to_state(make())), arena.flat.device)


def aimed(launched: Trajectory, direction: Tensor) -> Trajectory:
    return replace(launched, ball=replace(launched.ball, direction=direction / direction.norm()))


def walled(launched: Trajectory, height: float) -> Trajectory:
    table = launched.table
    table = replace(table, threshold=table.start_loss + height, tolerance=WALL_TOLERANCE * height)
    return replace(launched, table=table)


def play(
    arena: Arena,
    trajectory: Trajectory,
    objective: Objective | None = None,
    bounces: int | None = None,
    steer: Callable[[Trajectory], Ball] = lambda trajectory: trajectory.ball,
) -> Trajectory:
    """On to `bounces` walls in all. `steer` may turn the ball before each chord."""
    objective = objective or arena.objective()
    objective.passes = replace(trajectory.passes)
    settings = replace(arena.billiard, bounces=bounces or arena.billiard.bounces)
    if trajectory.status is Status.COMPLETE and len(trajectory) < settings.bounces:
        trajectory = replace(trajectory, status=Status.ROLLING)
    with progress_bar("billiard", "bounces", settings.bounces, len(trajectory)) as bar:
        while trajectory.status is Status.ROLLING:
            trajectory = advance(replace(trajectory, ball=steer(trajectory)), objective, settings)
            bar.update()
    if trajectory.status is not Status.COMPLETE:
        print(f"The billiard ended at {len(trajectory)} walls: {trajectory.status.meaning}.")
    return trajectory
