"""Dense weight averaging over a valley of the source validation loss (Cha et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING

from carom.errors import require_integer, require_positive
from carom.methods.erm import ERM

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_SEGMENTS = 15

# The validation loss at its end, its first and last step, and the mean of those steps' parameters.
Segment = tuple[float, int, int, "Tensor"]


@dataclass(frozen=True)
class SWAD(ERM):
    """ERM's steps, cut into segments that each end in a validation loss.

    The valley starts at the first loss that is the least of `start_patience` from there on. It ends before
    the first `end_patience` losses in a row above (1 + `tolerance`) times the mean of those first ones.
    """

    start_patience: int
    end_patience: int
    tolerance: float
    eval_every: int

    def __post_init__(self) -> None:
        for name in ("start_patience", "end_patience", "eval_every"):
            require_integer(f"SWAD's {name}", getattr(self, name), least=1)
        require_positive("SWAD's tolerance", self.tolerance, or_zero=True)

    def ends_segment(self, step: int, steps: int) -> bool:
        """A short run gets shorter segments. The last takes the remainder, which may be a single step."""
        length = max(1, min(self.eval_every, steps // _LEAST_SEGMENTS))
        return step == steps or (step % length == 0 and steps - step >= length)


@dataclass
class Valley:
    """SWAD's running average. It holds only the segments whose place is undecided, so memory is bounded."""

    undecided: list[Segment] = field(default_factory=list)
    inside: Segment | None = None
    ceiling: float | None = None
    closed: bool = False

    def add(self, segment: Segment, rule: SWAD) -> None:
        arrived = [segment]
        if self.ceiling is None:
            self.undecided = [*self.undecided, segment][-rule.start_patience :]
            losses = [loss for loss, *_ in self.undecided]
            if len(losses) < rule.start_patience or losses[0] > min(losses):
                return
            self.ceiling = max(losses[0], (1 + rule.tolerance) * fmean(losses))
            arrived, self.undecided = self.undecided, []
        for new in arrived:
            if self.closed:
                return
            self.undecided.append(new)
            if new[0] <= self.ceiling:
                self.inside, self.undecided = self._with_undecided(), []
            elif len(self.undecided) == rule.end_patience:
                self.closed, self.undecided = True, []

    def average(self) -> tuple[int, int, Tensor]:
        """(first step, last step, mean parameters). With no valley, these are the last segment's."""
        return (self.undecided[-1] if self.ceiling is None else self._with_undecided())[1:]

    def _with_undecided(self) -> Segment:
        segments = [self.inside, *self.undecided] if self.inside else self.undecided
        loss, first, last, mean = segments[0]
        for _, start, last, later in segments[1:]:
            mean = mean.double().lerp(later.double(), (last - start + 1) / (last - first + 1))
        return loss, first, last, mean
