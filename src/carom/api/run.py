"""One run from top to bottom: data, model, tuning, billiard, scores, result."""

import logging
import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from carom.billiard.geometry.objective import Passes
from carom.billiard.geometry.table import Status
from carom.billiard.module import BilliardModule
from carom.config.settings import RunSettings
from carom.engine.crew import crew
from carom.engine.data import RunData
from carom.engine.devices import claimed_devices
from carom.engine.evaluation import Scoreboard
from carom.engine.flat import FlatModel
from carom.engine.memory import peak_memory, require_room_for_basis, reset_peak_memory
from carom.engine.ranks import ALONE, Ranks
from carom.engine.selected import save_selected, selected_point
from carom.engine.settings import Hardware
from carom.engine.swad import SwadModule
from carom.engine.tracking import Tracker, tracking
from carom.engine.tuning import TuningModule
from carom.errors import InputError
from carom.methods.diwa import DiWA
from carom.methods.interface import Method
from carom.methods.swad import SWAD
from carom.models.backbones.build import Backbone, build_backbone
from carom.models.classifier import Classifier
from carom.models.heads import text_head
from carom.models.settings import Tuning
from carom.progress import progress_bar
from carom.records import metrics
from carom.records.files import write_bytes
from carom.records.folder import same_data
from carom.records.metrics import BILLIARD
from carom.records.result import Result, read_result, write_result

log = logging.getLogger(__name__)


def run(settings: RunSettings, config_text: str) -> Result:
    """Does what is left of the run in its folder: all of it, the rest after a checkpoint, or nothing."""
    with claimed_devices(settings) as devices:
        data, folder = open_data(settings, devices, Ranks(0, len(devices))), settings.folder
        with folder.claimed():
            folder.bind_data(data.record())
            if folder.result.exists():
                log.info("This run is already finished.")
                return read_result(folder.result)
            with folder.noting_failure():
                data.plan_cache()
                model = build_model(settings, data.catalog.classes).to(data.device)
                write_bytes(folder.config, config_text.encode())
                with tracking(settings) as tracker:
                    with crew(settings, devices):
                        result = train(model, data, tracker)
                    folder.drop_spares()
                    write_result(folder.result, result)
                    tracker.conclude(result)
    return result


def open_data(settings: RunSettings, devices: list[torch.device], ranks: Ranks = ALONE) -> RunData:
    data = RunData(settings, devices, ranks)
    if data.device.type == "cuda":
        # Pinning memory would otherwise open a context on the first GPU.
        torch.cuda.set_device(data.device)
    reset_peak_memory(data.device)
    classes, images = data.catalog.classes, sum(map(len, data.catalog.domains))
    some = ", ".join(classes[:5]) + ", ..." * (len(classes) > 5)
    log.info(f"{images:,} images in {len(data.catalog.domains)} domains, of {len(classes)} classes: {some}")
    if not settings.source.builtin:
        log.info(f"Read from {data.catalog.found}.")
    for note in data.notes():
        log.warning(note)
    return data


def build_model(settings: RunSettings, classes: Sequence[str]) -> Classifier:
    backbone = build_backbone(settings.arch, settings.weights)
    model = fresh_classifier(backbone, settings.tuning, len(classes), settings.seed, settings.hardware)
    if (template := settings.tuning.template) is not None:
        model.head.weight.data.copy_(text_head(settings.arch, settings.text_weights, classes, template))
    return model


def fresh_classifier(
    backbone: Backbone, tuning: Tuning, classes: int, seed: int, hardware: Hardware
) -> Classifier:
    # Seeded here, so that neither earlier jobs of a sweep nor the method changes the start.
    torch.manual_seed(seed)
    model = Classifier(backbone, tuning, classes)
    if hardware.precision == "64-true":
        model.double()
    if hardware.compile:
        model.features.compile()
    return model


def train(model: Classifier, data: RunData, tracker: Tracker) -> Result:
    """Every rank does this."""
    settings, flat, device = data.settings, FlatModel(model), data.device
    where = " and ".join(map(str, data.devices))
    weights = "RANDOM weights" if settings.weights is None else "pretrained"
    log.info(
        f"{settings.arch.name} ({weights}) at {settings.arch.image_size} pixels on {where}, "
        f"with {sum(flat.sizes):,} trainable parameters."
    )
    if settings.billiard and not settings.folder.checkpoint(BILLIARD).exists():
        # Checked again before the basis is built, but by then the warm-up is spent.
        require_room_for_basis(flat, settings.billiard.K)
    tuned = tune(model, data, tracker)
    clock = time.perf_counter()
    tuned_accuracy = tuned.scoreboard.score_on_target()
    scoring_seconds = time.perf_counter() - clock

    billiard = None
    if settings.billiard is not None:
        billiard = BilliardModule(model, data, tracker, settings.billiard, tuned.scoreboard)
        billiard.run()
        if billiard.trajectory.status is not Status.COMPLETE:
            ending = billiard.trajectory.status.meaning
            made = f"{len(billiard.trajectory)} of {settings.billiard.bounces}"
            log.warning(f"The billiard ended early, at {made} bounces: {ending}.")
        # A checkpoint may hold θ₀ from before it was scored.
        billiard.scoreboard.candidates[0].target_in_accuracy = tuned_accuracy["source_val"]

    clock = time.perf_counter()
    final = billiard.with_middles() if billiard and settings.takes_middles else (billiard or tuned).scoreboard
    target_accuracy = final.score_on_target()
    if data.ranks.is_main:
        save_selected(final, data)
    seconds = {
        "tuning_seconds": tuned.seconds,
        "billiard_seconds": billiard.seconds if billiard else 0.0,
        "scoring_seconds": scoring_seconds + time.perf_counter() - clock,
    }

    return Result(
        dataset=settings.source.name,
        arch=settings.arch.name,
        method=settings.method,
        test_domain=settings.test_domain,
        seed=settings.seed,
        warmup=settings.tuner.name if billiard else None,
        val_domain=settings.val_domain,
        settings=settings.identity(),
        uses_target="none",
        target_accuracy=target_accuracy,
        candidates=final.candidates,
        warmup_accuracy=tuned_accuracy if billiard else None,
        warmup_candidates=tuned.scoreboard.candidates if billiard else [],
        billiard=billiard.summary() if billiard else None,
        data=data.summary(),
        cost={
            "loss_passes": billiard.trajectory.loss_passes if billiard else 0,
            "gradient_passes": billiard.trajectory.gradient_passes if billiard else 0,
            "batch_loss_passes": tuned.passes.loss,
            "batch_gradient_passes": tuned.passes.gradient,
            "peak_memory_bytes": max(peak_memory(device), tuned.peak_memory, (billiard or tuned).peak_memory),
            "seconds": sum(seconds.values()),
            **seconds,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "devices": data.ranks.size,
        },
        versions=versions(),
        averaging=tuned.averaging,
    )


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("carom", "torch", "torchvision", "lightning", "timm", "pillow"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "not installed"
    return found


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
