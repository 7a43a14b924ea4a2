"""One analysis from top to bottom. Its stages are a run's own, made from the sources alone."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import torch.nn.functional as F

from carom.api.run import build_model, open_data, tune
from carom.billiard.analysis.connectivity import barrier
from carom.billiard.analysis.parts import measure
from carom.billiard.analysis.probe import Probe
from carom.billiard.analysis.settings import AnalysisConfig
from carom.billiard.analysis.subject import Subject
from carom.billiard.analysis.target import SHARDS
from carom.billiard.geometry.objective import Objective
from carom.billiard.module import BilliardModule
from carom.config.settings import RunSettings
from carom.engine.data import RunData
from carom.engine.devices import claimed_devices
from carom.engine.flat import FlatModel
from carom.engine.memory import require_room_for_basis, require_room_for_controls
from carom.engine.selected import saved_point
from carom.engine.tracking import Tracker
from carom.models.classifier import Classifier
from carom.records.files import read_json, share_file, write_bytes, write_json
from carom.records.identity import digest, subspace_of
from carom.records.measurement import FORMAT, Measurement, file_name, read_measurement, write_measurement

log = logging.getLogger(__name__)
_SAVE_EVERY_SECONDS = 5


def analyze(settings: RunSettings, study: AnalysisConfig, config_text: str) -> list[Measurement]:
    """Measures the parts that are not yet in the folder, and returns all that were asked for."""
    with claimed_devices(settings, most=1) as devices:
        return _analyze(open_data(settings, devices), study, config_text)


def _analyze(data: RunData, study: AnalysisConfig, config_text: str) -> list[Measurement]:
    settings = data.settings
    folder, parts = settings.folder, study.parts(settings.identity())
    paths = {part: folder.path / file_name(part, own) for part, own in parts.items()}
    with folder.claimed():
        folder.bind_data(data.record())
        for other in folder.relatives(subspace_of):
            for path in paths.values():
                if not path.exists() and (other.path / path.name).exists():
                    share_file(other.path / path.name, path)
        if missing := [part for part in parts if not paths[part].exists()]:
            with folder.noting_failure():
                folder.pending.touch()
                data.plan_cache()
                model = build_model(settings, data.catalog.classes).to(data.device)
                write_bytes(folder.config, config_text.encode())
                summary = data.summary()
                described = {key: summary[key] for key in ("fingerprint", "content")}
                described["domains"] = list(summary["domains"])
                with closing(_measure(missing, model, data, study)) as measured:
                    for found in measured:
                        record = replace(found, settings=parts[found.kind], data=described)
                        write_measurement(paths[found.kind], record)
        else:
            log.info("This analysis is already finished.")
        folder.drop_spares()
        folder.pending.unlink(missing_ok=True)
        folder.failure.unlink(missing_ok=True)
    return [read_measurement(path) for path in paths.values() if path.exists()]


def _measure(
    parts: list[str], model: Classifier, data: RunData, study: AnalysisConfig
) -> Generator[Measurement, None, None]:
    settings, flat = data.settings, FlatModel(model)
    with _probing(model, data, study) as probe:
        if study.models:
            one, other = (saved_point(path, flat, data).to(data.device, flat.dtype) for path in study.models)
            found = barrier(probe, one, other, study.analysis.grid)
            yield replace(found, summary=found.summary | {"models": list(map(str, study.models))})
            return

        assert settings.billiard is not None
        if "alignment" in parts:
            K = settings.billiard.K
            require_room_for_basis(flat, K)
            require_room_for_controls(flat, K, study.analysis.eigen_budget(K))
        tracker = Tracker(settings.folder.metrics)
        warmup = tune(model, data, tracker).scoreboard
        billiard = BilliardModule(model, data, tracker, settings.billiard, warmup)
        billiard.run()
        # Each shard's share of a batch is then one micro-batch.
        target = data.target_sample(study.gradient_images, SHARDS * settings.hardware.micro_batch)
        # Those that the warm-up would have drawn next.
        with closing(data.training_batches(settings.schedule.steps)) as minibatches:
            objective = Objective(model, F.cross_entropy, target, batcher=data.batcher)
            subject = Subject(
                billiard.trajectory,
                settings.billiard,
                probe.train,
                objective,
                minibatches,
                probe,
                target.images,
            )
            for part in parts:
                if (measured := measure(part, subject, study.analysis)) is not None:
                    yield measured


@contextmanager
def _probing(model: Classifier, data: RunData, study: AnalysisConfig) -> Iterator[Probe]:
    """Keeps the readings on disk, since a landscape can take hours."""
    path = data.settings.folder.path / f"readings-{digest({'images': study.images})}.json"
    known = read_json(path, FORMAT).get("readings", {}) if path.exists() else {}
    saved, clock = len(known), time.monotonic()

    def save(now: bool = False) -> None:
        nonlocal saved, clock
        if len(known) > saved and (now or time.monotonic() > clock + _SAVE_EVERY_SECONDS):
            write_json(path, {"format": FORMAT, "readings": known})
            saved, clock = len(known), time.monotonic()

    train = data.objective(model)
    target = Objective(model, F.cross_entropy, data.target_sample(study.images), batcher=data.batcher)
    try:
        yield Probe(train, target, data.sample.accuracy, known, save)
    finally:
        save(now=True)
