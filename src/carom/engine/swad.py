"""SWAD's run: ERM's steps, with one candidate at the end."""

import logging
from typing import Any

from torch import Tensor, nn

from carom.data.loaders import Batch
from carom.engine.data import RunData
from carom.engine.tracking import Tracker
from carom.engine.tuning import TuningModule
from carom.methods.swad import SWAD, Valley
from carom.records import metrics

log = logging.getLogger(__name__)


class SwadModule(TuningModule):
    """Stops when the valley closes, since no later step could enter the average."""

    def __init__(self, model: nn.Module, data: RunData, tracker: Tracker, rule: SWAD) -> None:
        super().__init__(model, data, tracker, rule)
        self.swad = rule
        self.valley = Valley()
        # Checkpoints fall between segments, so these two need no place in them.
        self._sum: Tensor | float = 0.0
        self._count = 0

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> int | None:
        return self.halt_if(self.valley.closed)

    def review(self, step: int, values: metrics.Row) -> bool:
        point = self.flat.point()
        if step:
            self._sum, self._count = point.double() + self._sum, self._count + 1
        if not step or not self.swad.ends_segment(step, self.schedule.steps):
            self.record(step, values, None)
            return False
        assert isinstance(self._sum, Tensor)
        _, loss = self.scoreboard.source_validation(point)
        mean = (self._sum / self._count).to("cpu", point.dtype)
        self.valley.add((loss, step - self._count + 1, step, mean), self.swad)
        self._sum, self._count, candidate = 0.0, 0, None
        if self.valley.closed or step == self.schedule.steps:
            # Numbered by the budget, so that leave_one_out finds it at one step in all paired runs.
            candidate = self.scoreboard.enter(self.schedule.steps, self.valley.average()[2].to(point.dtype))
        self.record(step, {**values, metrics.SOURCE_LOSS: loss}, candidate)
        return True

    def summary(self) -> dict[str, Any]:
        first, last, _ = self.valley.average()
        found = self.valley.ceiling is not None
        if not found:
            log.warning(
                "SWAD found no valley: the validation loss was still falling. It kept the last segment."
            )
        return {"found_valley": found, "closed": self.valley.closed, "first_step": first, "last_step": last}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["valley"] = dict(vars(self.valley))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.valley = Valley(**checkpoint["valley"])
