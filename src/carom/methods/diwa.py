"""Diverse weight averaging of finished runs (Ramé et al., 2022)."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from carom.errors import InputError, require_flag

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class DiWA:
    """The mean of the runs of the methods `of`: all, or with `greedy` those that do not lower validation."""

    of: list[str]
    greedy: bool

    def __post_init__(self) -> None:
        require_flag("DiWA's greedy", self.greedy)
        names = self.of if isinstance(self.of, list) else []
        if not names or not all(isinstance(name, str) for name in names) or "diwa" in names:
            raise InputError(
                f"method.of must list other methods, as in 'method.of=[erm,sam]', not {self.of}."
            )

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
