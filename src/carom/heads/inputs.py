"""What a head reads of images and of class names. Both are computed once, and kept in the cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from carom.data.cache.folder import Cache
from carom.data.catalog import Domain
from carom.data.inputs import Images
from carom.data.loaders import Sample, read_ahead
from carom.data.splits import Indices
from carom.engine.devices import Runtime
from carom.engine.flat import measuring
from carom.engine.frozen import FrozenWork, backbone_digest
from carom.heads.linear import Head
from carom.heads.moments import Features
from carom.models.exported import Model
from carom.models.heads import text_head
from carom.models.settings import Architecture
from carom.progress import progress_bar
from carom.records.identity import digest

TEMPLATES = ("a photo of a {}.", "a photo of the {}.", "a picture of a {}.", "a drawing of a {}.")
_CHUNK = 1024


def by_domain(samples: Sequence[Sample], views: int = 1) -> list[tuple[Domain, Indices, int]]:
    """The samples as `FrozenWork.fill` takes them."""
    found: dict[str, tuple[Domain, list[int]]] = {}
    for domain, index in samples:
        found.setdefault(domain.name, (domain, []))[1].append(index)
    return [(domain, np.array(indices), views) for domain, indices in found.values()]


@contextmanager
def store_of(model: Model, images: Images, cache: Cache, runtime: Runtime) -> Iterator[FrozenWork]:
    """Opens the store for a model, which afterwards takes pixels again."""
    try:
        weights = backbone_digest(model.features.backbone)
        yield FrozenWork(model, model.arch, weights, cache, images.scans, runtime)
    finally:
        model.reads_store = False


@torch.no_grad()
def read_inputs(
    model: Model, images: Images, samples: Sequence[Sample], cache: Cache, runtime: Runtime
) -> Tensor:
    """The inputs of the model's head, on the CPU. They come from the store unless the backbone is tuned."""
    inputs = torch.empty(len(samples), sum(model.widths))
    if model.tuning.name == "head":
        with store_of(model, images, cache, runtime) as work:
            work.fill(by_domain(samples))
            with progress_bar("reading features", "images", len(samples), brief=True) as bar:
                for first in range(0, len(samples), _CHUNK):
                    stored = torch.from_numpy(work.inputs(samples[first : first + _CHUNK]))
                    inputs[first : first + _CHUNK] = model.head_inputs(stored)
                    bar.update(len(stored))
        return inputs

    def decoded(first: int) -> Tensor:
        pixels = [model.arch.resize(domain.open(index)) for domain, index in samples[first : first + size]]
        return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2)

    starts = range(0, len(samples), size := runtime.batcher.samples)
    with measuring(model, runtime.device), progress_bar("features", "images", len(samples)) as bar:
        for first, pixels in zip(
            starts, read_ahead(decoded, starts, max(1, runtime.loading.workers)), strict=True
        ):
            _, features = model(pixels.to(runtime.device), with_features=True)
            inputs[first : first + size] = model.head_inputs(features)
            bar.update(len(pixels))
    return inputs


def read_features(model: Model, images: Images, cache: Cache, runtime: Runtime) -> Features:
    """The features of all images, with each domain as a site."""
    domains = images.catalog.domains
    return Features(
        read_inputs(model, images, images.samples, cache, runtime),
        model.widths,
        torch.tensor([label for domain in domains for label in domain.labels]),
        torch.repeat_interleave(torch.tensor(list(map(len, domains)))),
        len(images.catalog.classes),
    )


def cached_text_head(arch: Architecture, weights: Path, words: Sequence[str], cache: Cache) -> Head:
    """The zero-shot head for these class names. Building the text tower would take most of a second fit."""
    status = weights.stat()
    about = {"arch": asdict(arch), "words": list(words), "templates": TEMPLATES}
    path = (
        cache.folder / "text" / digest(about | {"file": [str(weights), status.st_size, status.st_mtime_ns]})
    )
    if not (content := cache.fetch(path)):
        content = safetensors.torch.save({"weight": text_head(arch, weights, words, TEMPLATES)})
        cache.offer(path, content)
    return Head(safetensors.torch.load(content)["weight"], torch.zeros(len(words)))
