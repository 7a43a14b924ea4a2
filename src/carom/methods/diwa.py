"""Diverse weight averaging of finished runs (Ramé et al., 2022)."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from carom.checks import Flag, check_fields
from carom.errors import InputError
from carom.methods.training_free import FinishedRun, TrainingFree

if TYPE_CHECKING:
    from torch import Tensor

    from carom.methods.interface import Validation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiWA(TrainingFree):
    """Averages the runs of the methods `of`: all, or with `greedy` those that do not lower validation."""

    of: list[str]
    greedy: Flag

    def __post_init__(self) -> None:
        check_fields(self, "DiWA's ")
        names = self.of if isinstance(self.of, list) else []
        if not names or not all(isinstance(name, str) for name in names) or "diwa" in names:
            raise InputError(
                f"method.of must list other methods, as in 'method.of=[erm,sam]', not {self.of}."
            )

    @property
    def builds_on(self) -> Sequence[str]:
        return self.of

    def solve(
        self, start: Tensor, runs: Sequence[FinishedRun], validate: Callable[[Tensor], Validation]
    ) -> tuple[Tensor, dict[str, Any]]:
        mean, kept = self.average((run.point() for run in runs), lambda point: validate(point).accuracy)
        log.info(f"Averaged {len(kept)} of {len(runs)} runs.")
        return mean, {
            "members": [run.name for run in runs],
            "kept": [runs[place].name for place in kept],
            "members_seconds": sum(run.seconds for run in runs),
        }

    def average(
        self, points: Iterable[Tensor], validate: Callable[[Tensor], float]
    ) -> tuple[Tensor, list[int]]:
        """The mean, and the positions of the points in it. They come best first, and are read one by one."""
        mean = (first := next(points := iter(points))).double()
        best, kept = validate(first) if self.greedy else 0.0, [0]
        for place, point in enumerate(points, 1):
            trial = mean.lerp(point.double(), 1 / (len(kept) + 1))
            score = validate(trial.to(first.dtype)) if self.greedy else best
            if round(score - best, 12) >= 0:
                mean, best, kept = trial, score, [*kept, place]
        return mean.to(first.dtype), kept
