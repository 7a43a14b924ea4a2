"""Dense weight averaging over a valley of the source validation loss (Cha et al., 2021)."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

from carom.checks import NonNegativeFloat, PositiveInt
from carom.methods.interface import Method, Outputs, Task
from carom.records.metrics import SOURCE_LOSS

if TYPE_CHECKING:
    from torch import Tensor, nn

log = logging.getLogger(__name__)

_LEAST_SEGMENTS = 15

# The validation loss at its end, its first and last step, and the mean of those steps' parameters.
Segment = tuple[float, int, int, "Tensor"]


@dataclass
class SWAD(Method):
    """Takes ERM's steps in segments that each end in a validation loss, and averages a valley of them.

    The valley starts at the first loss that is the least of `start_patience` from there on. It ends before
    the first `end_patience` losses in a row above (1 + `tolerance`) times the mean of those first ones.
    """

    start_patience: PositiveInt
    end_patience: PositiveInt
    tolerance: NonNegativeFloat
    eval_every: PositiveInt

    def setup(self, model: nn.Module, task: Task) -> None:
        self.task, self.valley, self.ended = task, Valley(), False
        self.segment_sum: Tensor | None = None
        self.segment_steps = 0

    def after_step(self, point: Tensor, outputs: Outputs, step: int) -> dict[str, float] | None:
        done, self.segment_steps = step + 1, self.segment_steps + 1
        self.segment_sum = point.double() if self.segment_sum is None else self.segment_sum + point
        if not self.ends_segment(done, self.task.steps):
            return None
        loss = self.task.validate(point).loss
        mean = (self.segment_sum / self.segment_steps).to("cpu", point.dtype)
        self.valley.add((loss, done - self.segment_steps + 1, done, mean), self)
        self.segment_sum, self.segment_steps, self.ended = None, 0, done == self.task.steps
        return {SOURCE_LOSS: loss}

    def finished(self) -> bool:
        """Whether the last segment is in, or the valley has closed and no later step could enter it."""
        return self.ended or self.valley.closed

    def candidate(self, point: Tensor) -> Tensor | None:
        return self.valley.average()[2].to(point) if self.finished() else None

    def summary(self) -> dict[str, Any]:
        first, last, _ = self.valley.average()
        if not (found := self.valley.ceiling is not None):
            log.warning(
                "SWAD found no valley: the validation loss was still falling. It kept the last segment."
            )
        return {"found_valley": found, "closed": self.valley.closed, "first_step": first, "last_step": last}

    def ends_segment(self, step: int, steps: int) -> bool:
        """Whether a segment ends here. A short run gets shorter ones, and the last takes the remainder."""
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

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _with_undecided(self) -> Segment:
        segments = [self.inside, *self.undecided] if self.inside else self.undecided
        loss, first, last, mean = segments[0]
        for _, start, last, later in segments[1:]:
            mean = mean.double().lerp(later.double(), (last - start + 1) / (last - first + 1))
        return loss, first, last, mean
