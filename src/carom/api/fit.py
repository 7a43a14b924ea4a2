"""Fitting the best model for a new site, and saying what to expect there."""

import hashlib
import logging
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from carom.api.predict import BATCH_SIZE, choose_device, moved_to
from carom.checks import PositiveFloat, check
from carom.config.presets import named_architecture
from carom.data.cache.folder import Cache
from carom.data.inputs import Images, read_labelled
from carom.data.names import counted, some
from carom.engine.devices import Runtime
from carom.engine.settings import Hardware
from carom.errors import InputError
from carom.heads.candidates import most_images
from carom.heads.finetuning import RANK, FineTuner, Plan, Tuned
from carom.heads.inputs import cached_text_head, read_features, samples_of, store_of
from carom.heads.linear import Head
from carom.heads.moments import Features, Moments
from carom.heads.search import MOST_GROUPS, Cells, Choice, Search
from carom.models.backbones.build import empty_backbone
from carom.models.backbones.locate import locate_weights, weights_digest
from carom.models.class_words import class_words
from carom.models.exported import Model
from carom.models.settings import Architecture, Tuning
from carom.models.tunings.any_model import blocks_of
from carom.models.tunings.encoder import Encoder
from carom.records.fit import FIT, Candidate, Expected
from carom.report.document import visible
from carom.report.fit import FitReport

log = logging.getLogger(__name__)

DEFAULT_ARCH = "vit_b32"
# The depths whose blocks the head reads: 7 and 10 of 12.
_MIDDLE = (0.58, 0.8)
_CHUNK = 4096


def fit(
    data: Any,
    *,
    arch: str = DEFAULT_ARCH,
    minutes: float | None = None,
    device: str | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Model:
    """Trains on all of the data, and returns a model whose `report` says what to expect at a new site.

    `data` is a path, (images, labels), (images, labels, sites), or a mapping from class to images. With
    `minutes`, it also tries LoRA if that fits in so many. `weights` is a local copy of the backbone's.
    """
    started, cache = time.perf_counter(), Cache()
    if minutes is not None:
        check("minutes", minutes, PositiveFloat)
    runtime, backbone = runtime_on(device), named_architecture(arch, weights)
    images = read_labelled(data, cache, training=True)
    catalog, notes = images.catalog, [*images.notes, *_doubts(images)]
    sites = {domain.name: len(domain) for domain in catalog.domains}
    log.info(
        f"Fitting {backbone.name} to {counted(sum(sites.values()), 'image')} of "
        f"{counted(len(catalog.classes), 'class')} from {counted(len(sites), 'site')} ({catalog.found})."
    )
    for note in notes:
        warnings.warn(visible(note), stacklevel=2)

    model = frozen_model(backbone, catalog.classes)
    text = _text_head(backbone, data, catalog.classes, cache, notes)
    with moved_to(model, runtime.device):
        features = read_features(model, images, cache, runtime)
    search = Search(features, text)
    choices = search.run()
    final, moments = choices[search.everything], search.moments(search.everything)
    held = _HeldOutAnswers(features)
    for part in search.held_out(search.everything):
        choice = choices[search.everything - part]
        held.add(search.rows(part), features, {FIT: choice.head, **choice.baselines})

    head, lora = final.head, "LoRA was not tried. Give --minutes to allow it some time."
    if minutes is not None:
        tuned_model, tuned, lora = _try_lora(
            model, images, search, choices, held, cache, runtime, minutes, started
        )
        if tuned_model and tuned and tuned.helps:
            model, head, moments = (
                tuned_model,
                tuned.head,
                Moments.of(tuned.features, search.rows(search.everything)),
            )

    expected = Expected.of(list(sites), features.sites.numpy(), held.right, held.confidence)
    model.report = FitReport(
        accuracy=expected.mean[FIT].value,
        validation="leave_one_site_out" if len(sites) > 1 else "in_domain",
        arch=backbone.name,
        data=catalog.found,
        classes=list(catalog.classes),
        sites=sites,
        expected=expected,
        candidates={
            name: Candidate(final.accuracies.get(name), weight) for name, weight in final.weights.items()
        },
        middle=list(model.middle),
        calibrated=bool(final.accuracies),
        lora=lora,
        warnings=notes,
        device=f"{runtime.device_name}, {'bfloat16' if runtime.bf16 else 'float32'}",
        seconds=time.perf_counter() - started,
    )
    model.head.load_state_dict(vars(head))
    model.statistics = {
        "means": moments.means,
        "covariance": moments.covariance(features.widths),
        "images": torch.from_numpy(np.unique(images.hashes)),
    }
    model.run = {key: getattr(model.report, key) for key in ("accuracy", "validation", "sites", "calibrated")}
    return model.eval()


def runtime_on(device: str | None) -> Runtime:
    """Takes the named device or a GPU if there is one, and bf16 where that is fast."""
    chosen = choose_device(device)
    if chosen.type == "cuda" and chosen.index is None:
        chosen = torch.device("cuda", torch.cuda.current_device())
    return Runtime.on(chosen, Hardware("auto", 1, "auto", BATCH_SIZE, None))


def frozen_model(arch: Architecture, classes: Sequence[str]) -> Model:
    """A model with an empty head, which also reads two middle blocks if the backbone has such."""
    with torch.device("meta"):
        encoder = Encoder(empty_backbone(arch), Tuning("head"))
    depth = len(blocks_of(encoder.backbone))
    middle = sorted({min(round(share * depth), depth - 1) for share in _MIDDLE}) if depth > 1 else []
    if middle and encoder.middle_widths(middle) is None:
        middle = []
    return _model(arch, Tuning("head"), classes, middle)


def _model(arch: Architecture, tuning: Tuning, classes: Sequence[str], middle: Sequence[int]) -> Model:
    weights = locate_weights(arch, download=True)
    with torch.random.fork_rng(devices=[]):
        # For LoRA's start.
        torch.default_generator.manual_seed(0)
        model = Model(arch, weights, tuning, classes, middle, unit_features=True)
    if weights and isinstance(arch.pretrained, str):
        model.digest = weights_digest(weights)
    return model


def _text_head(
    arch: Architecture, data: Any, classes: Sequence[str], cache: Cache, notes: list[str]
) -> Head | None:
    """The zero-shot head, or None if the backbone has no text tower that can be had."""
    try:
        Tuning("head", template="{}").require_fit(arch)
    except InputError:
        return None
    root = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    words = class_words(classes, [root if root.is_dir() else root.parent] if root else [])
    try:
        weights = locate_weights(arch, download=True, text=True)
        return cached_text_head(arch, weights, words, cache) if weights else None
    except InputError as error:
        notes.append(f"The class names are not used, since there is no text tower. {error}")
        warnings.warn(visible(notes[-1]), stacklevel=3)
        return None


def _doubts(images: Images) -> list[str]:
    """What makes the held-out figures mean less than they seem to."""
    classes, domains, notes = images.catalog.classes, images.catalog.domains, []
    counts = np.array([np.bincount(domain.labels, minlength=len(classes)) for domain in domains])
    unshared = (counts > 0).sum(axis=0) < 2 if len(domains) > 1 else counts[0] < 2
    if names := [name for name, alone in zip(classes, unshared, strict=True) if alone]:
        notes.append(
            f"These classes have only one {'site' if len(domains) > 1 else 'image'}, so they are scored as if "
            f"never trained on, and the figures are too low: {some(names, 5)}."
        )
    if (copies := counts.sum() - len(np.unique(images.hashes))) > counts.sum() / 100:
        notes.append(f"{copies:,} of the images are copies of others, which may make the figures too high.")
    if len(domains) > MOST_GROUPS:
        notes.append(f"The {len(domains)} sites are held out in {MOST_GROUPS} groups, and not one at a time.")
    if counts.sum() > (most := most_images(len(classes))):
        notes.append(
            f"The logistic heads, the plain probe among them, see {most:,} of the images. GDA sees all."
        )
    return notes


class _HeldOutAnswers:
    """Whether each head was right on each image when that was held out, and fit's confidence."""

    def __init__(self, features: Features) -> None:
        self.confidence = np.zeros(len(features.labels))
        self.right: dict[str, Any] = {}

    def add(self, rows: torch.Tensor, features: Features, heads: dict[str, Head]) -> None:
        for name, head in heads.items():
            right = self.right.setdefault(name, np.zeros(len(self.confidence), bool))
            for chunk in rows.split(_CHUNK):
                confidence, answers = head(features.inputs[chunk]).softmax(dim=1).max(dim=1)
                right[chunk.numpy()] = (answers == features.labels[chunk]).numpy()
                if name == FIT:
                    self.confidence[chunk.numpy()] = confidence.numpy()


def _try_lora(
    frozen: Model,
    images: Images,
    search: Search,
    choices: dict[Cells, Choice],
    held: _HeldOutAnswers,
    cache: Cache,
    runtime: Runtime,
    minutes: float,
    started: float,
) -> tuple[Model | None, Tuned | None, str]:
    """Tunes the blocks after the middle ones, without each held-out part and then on all, and says what came of it."""
    blocks = len(blocks_of(frozen.features.backbone)) - max(frozen.middle, default=0) if frozen.middle else 1
    try:
        model = _model(frozen.arch, Tuning("lora", blocks=blocks, rank=RANK), frozen.classes, frozen.middle)
        model.features.require_cut()
    except InputError:
        return None, None, f"LoRA was not tried, since the last blocks of {frozen.arch.name} cannot take it."
    features, everything = search.features, search.everything
    key = hashlib.sha256(np.concatenate([images.hashes, features.labels, features.sites])).hexdigest()
    with moved_to(model, runtime.device), store_of(model, images, cache, runtime) as work:
        tuner = FineTuner(model, work, samples_of(images), features, cache, runtime, key)
        plan = tuner.plan(minutes, time.perf_counter() - started, runs=len(choices))
        if not isinstance(plan, Plan):
            return None, None, f"LoRA was not tried. On this machine it needs --minutes {plan} or more."
        log.info(f"Tuning LoRA {len(choices)} times, for {plan.steps} steps each.")
        for part in search.held_out(everything):
            tuned = tuner.tune(search.rows(everything - part), choices[everything - part], search.text, plan)
            held.add(
                search.rows(part),
                tuned.features,
                dict.fromkeys(["lora", FIT] if tuned.helps else ["lora"], tuned.head),
            )
        tuned = tuner.tune(search.rows(everything), choices[everything], search.text, plan)
    before, after = (f"{100 * accuracy:.1f}%" for accuracy in tuned.validation)
    verdict = (
        "The model uses it." if tuned.helps else "That is no gain beyond noise, so the backbone stays frozen."
    )
    return (
        model,
        tuned,
        (
            f"LoRA in the last {counted(blocks, 'block')}, after {plan.steps} steps, has {after} on training images "
            f"that were set aside, and the frozen backbone {before}. {verdict}"
        ),
    )
