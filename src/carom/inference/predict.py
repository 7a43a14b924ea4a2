"""Labelling image files."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from carom.errors import InputError
from carom.geometry.measuring import measuring
from carom.inference.model import Model
from carom.progress import progress_bar


class Prediction(NamedTuple):
    path: str
    label: str | None = None
    confidence: float | None = None
    error: str | None = None


def choose_device(name: str | None) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = ["cpu", *["cuda"] * bool(gpus), *(f"cuda:{number}" for number in range(gpus))]
    if name is not None and name not in names:
        raise InputError(f"There is no device {name!r} here. The choices are {', '.join(names)}.")
    return torch.device(name or ("cuda" if gpus else "cpu"))


def predict(model: Model, paths: Sequence[str], batch_size: int) -> Iterator[Prediction]:
    """A row for every path, in order. An unreadable image gets its reason, and stops nothing."""
    with progress_bar("labelling", "images", len(paths), brief=True) as bar:
        for start in range(0, len(paths), batch_size):
            yield from _batch(model, paths[start : start + batch_size])
            bar.update(min(batch_size, len(paths) - start))


@torch.no_grad()
def _batch(model: Model, paths: Sequence[str]) -> list[Prediction]:
    images, rows = {}, {}
    for path in paths:
        try:
            images[path] = model.preprocess(path)
        except InputError as error:
            rows[path] = Prediction(path, error=str(error.__cause__))
    if images:
        with measuring(model, model.mean.device):
            logits = model(torch.stack(list(images.values())).to(model.mean.device))
        found = zip(images, logits.argmax(1).tolist(), logits.softmax(1).amax(1).tolist(), strict=True)
        rows |= {
            path: Prediction(path, model.classes[label], round(share, 6)) for path, label, share in found
        }
    return [rows[path] for path in paths]
