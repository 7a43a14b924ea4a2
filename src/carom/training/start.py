"""A run's first stage, which is all of it unless a billiard follows."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

import torch

from carom.errors import InputError
from carom.geometry.flat import FlatModel
from carom.geometry.objective import Passes
from carom.methods.diwa import DiWA
from carom.methods.interface import Method
from carom.methods.swad import SWAD
from carom.models.classifier import Classifier
from carom.progress import progress_bar
from carom.records import metrics
from carom.records.folder import same_data
from carom.training.data import RunData
from carom.training.scoreboard import Scoreboard
from carom.training.selected import selected_point
from carom.training.swad import SwadModule
from carom.training.tracking import Tracker
from carom.training.tuning import TuningModule

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuned:
    scoreboard: Scoreboard
    seconds: float
    passes: Passes = field(default_factory=Passes)
    peak_memory: int = 0
    averaging: dict[str, Any] = field(default_factory=dict)


def tune(model: Classifier, data: RunData, tracker: Tracker) -> Tuned:
    rule = data.settings.tuner.rule
    if isinstance(rule, Method):
        module = (
            SwadModule(model, data, tracker, rule)
            if isinstance(rule, SWAD)
            else TuningModule(model, data, tracker, rule)
        )
        module.run()
        averaging = module.summary() if isinstance(module, SwadModule) else {}
        return Tuned(module.scoreboard, module.seconds, module.passes, module.peak_memory, averaging)

    clock, scoreboard = time.perf_counter(), Scoreboard(metrics.TUNING, FlatModel(model), data)
    point, averaging = (
        _diwa(rule, scoreboard, data) if isinstance(rule, DiWA) else (scoreboard.model.point(), {})
    )
    tracker.log(metrics.row(metrics.TUNING, 0, {}, scoreboard.enter(0, point), data.held_out_in))
    tracker.flush()
    return Tuned(scoreboard, time.perf_counter() - clock, averaging=averaging)


def _diwa(rule: DiWA, scoreboard: Scoreboard, data: RunData) -> tuple[torch.Tensor, dict[str, Any]]:
    members, summary = data.settings.members, data.summary()
    for folder, result in members:
        if not same_data(result.data, summary):
            raise InputError(
                f"The run in {folder.path} was made from other images or labels than the dataset holds now, "
                "so DiWA cannot average it. Move it out of output_dir."
            )
    with progress_bar("averaging", "runs", len(members)) as bar:

        def read(place: int) -> torch.Tensor:
            bar.update()
            return selected_point(members[place].folder, "source_val", scoreboard.model)

        points = map(read, range(len(members)))
        mean, kept = rule.average(points, lambda point: scoreboard.source_validation(point)[0])
    log.info(f"Averaged {len(kept)} of {len(members)} runs.")
    root = data.settings.output_dir
    names = [member.folder.path.relative_to(root).as_posix() for member in members]
    seconds = sum(member.result.cost["seconds"] for member in members)
    return mean, {"members": names, "kept": [names[place] for place in kept], "members_seconds": seconds}
