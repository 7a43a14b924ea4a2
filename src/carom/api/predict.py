"""Labelling image files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from carom.data.layouts.walking import IMAGE_ENDINGS, OTHER_IMAGE_ENDINGS, walk
from carom.engine.flat import measuring
from carom.errors import InputError
from carom.models.exported import Model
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


def find_images(path: Path) -> list[str]:
    """A file counts whatever it is called. Formats that cannot be read are listed too, to get their row."""
    if path.is_file():
        return [str(path)]
    if not path.is_dir():
        raise InputError(f"There is no file or folder {path}.")
    endings = IMAGE_ENDINGS + OTHER_IMAGE_ENDINGS
    found = [
        str(path / prefix / name)
        for prefix, names in walk(path)
        for name in names
        if name.lower().endswith(endings)
    ]
    if not found:
        raise InputError(f"{path} holds no images. They end in {', '.join(IMAGE_ENDINGS)}.")
    return sorted(found)
