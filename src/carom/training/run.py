"""One run from top to bottom: data, model, tuning, billiard, scores, result."""

import json
import logging
import platform
import time
from importlib.metadata import PackageNotFoundError, version

import safetensors.torch
import torch

from carom.geometry.status import Status
from carom.models.backbone import build_backbone
from carom.models.classifier import Classifier
from carom.records.files import write_bytes
from carom.records.result import Result, read_result, write_result
from carom.records.selection import RULES
from carom.training.billiard import BilliardModule
from carom.training.data import RunData
from carom.training.devices import choose_device, choose_workers
from carom.training.scoreboard import Scoreboard
from carom.training.settings import RunSettings
from carom.training.tracking import Tracker, tracking
from carom.training.tuning import TuningModule

MODEL_FORMAT = 1

log = logging.getLogger(__name__)


def run(settings: RunSettings, config_text: str) -> Result:
    """Does what is left of the run in its folder: all of it, the rest after a checkpoint, or nothing."""
    device = choose_device(settings.hardware)
    data = RunData(settings, choose_workers(settings.hardware, device))
    classes, images = data.catalog.classes, sum(map(len, data.catalog.domains))
    some = ", ".join(classes[:5]) + ", ..." * (len(classes) > 5)
    log.info(f"{images:,} images in {len(data.catalog.domains)} domains, of {len(classes)} classes: {some}")
    if not settings.source.builtin:
        log.info(f"Read from {data.catalog.found}.")
    for note in data.notes():
        log.warning(note)
    folder = settings.folder
    with folder.claimed():
        folder.bind_data(data.summary() | data.subsamples())
        if folder.result.exists():
            log.info("This run is already finished.")
            return read_result(folder.result)
        data.plan_cache()
        model = build_model(settings, len(classes)).to(device)
        write_bytes(folder.config, config_text.encode())
        with tracking(settings) as tracker:
            result = _train(model, data, tracker, device)
            write_result(folder.result, result)
            tracker.conclude(result)
    return result


def build_model(settings: RunSettings, classes: int) -> Classifier:
    backbone = build_backbone(settings.arch, settings.weights)
    # Seeded here, so that neither earlier jobs of a sweep nor the method changes the start.
    torch.manual_seed(settings.seed)
    return Classifier(backbone, settings.tuning.tokens, classes)


def _train(model: Classifier, data: RunData, tracker: Tracker, device: torch.device) -> Result:
    settings = data.settings
    tuning = TuningModule(model, data, tracker)
    weights = "RANDOM weights" if settings.weights is None else "pretrained"
    log.info(
        f"{settings.arch.name} ({weights}) at {settings.arch.image_size} pixels on {device}, "
        f"with {sum(tuning.flat.sizes):,} trainable parameters."
    )
    tuning.run(device)

    billiard = None
    if settings.billiard is not None:
        billiard = BilliardModule(model, data, tracker, settings.billiard, tuning.scoreboard)
        billiard.run(device)
        if billiard.trajectory.status is not Status.COMPLETE:
            ending = billiard.trajectory.status.meaning
            made = f"{len(billiard.trajectory)} of {settings.billiard.bounces}"
            log.warning(f"The billiard ended early, at {made} bounces: {ending}.")

    clock = time.perf_counter()
    tuned_accuracy = tuning.scoreboard.score_on_target()
    final = (billiard or tuning).scoreboard
    if billiard:
        final.candidates[0].target_in_accuracy = tuned_accuracy["source_val"]
    target_accuracy = final.score_on_target()
    _save_selected(final, data)
    seconds = {
        "tuning_seconds": tuning.seconds,
        "billiard_seconds": billiard.seconds if billiard else 0.0,
        "scoring_seconds": time.perf_counter() - clock,
    }

    return Result(
        dataset=settings.source.name,
        arch=settings.arch.name,
        method=settings.method,
        test_domain=settings.test_domain,
        seed=settings.seed,
        warmup=settings.minibatch.name if billiard else None,
        val_domain=None,
        settings=settings.identity(),
        uses_target="none",
        target_accuracy=target_accuracy,
        candidates=final.candidates,
        warmup_accuracy=tuned_accuracy if billiard else None,
        warmup_candidates=tuning.scoreboard.candidates if billiard else [],
        billiard=billiard.summary() if billiard else None,
        data=data.summary(),
        cost={
            "loss_passes": billiard.trajectory.loss_passes if billiard else 0,
            "gradient_passes": billiard.trajectory.gradient_passes if billiard else 0,
            "seconds": sum(seconds.values()),
            **seconds,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        },
        versions=_versions(),
    )


def _save_selected(scoreboard: Scoreboard, data: RunData) -> None:
    for rule in RULES:
        candidate, point = scoreboard.choice(rule)
        tensors = {name: piece.cpu().clone() for name, piece in scoreboard.model.split(point).items()}
        metadata = {
            # Not "format", which safetensors' readers take for the name of a framework.
            "carom_format": str(MODEL_FORMAT),
            "rule": rule,
            "stage": candidate.stage,
            "step": str(candidate.step),
            "classes": json.dumps(data.catalog.classes),
            "settings": json.dumps(data.settings.identity()),
        }
        write_bytes(data.settings.folder.selected(rule), safetensors.torch.save(tensors, metadata))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("carom", "torch", "torchvision", "lightning", "timm", "pillow"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not installed"
    return versions
