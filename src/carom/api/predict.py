"""Labelling image files with an exported model.

torch is imported inside the functions, so that a bad path is reported before it loads.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from carom.data.layouts.walking import IMAGE_ENDINGS, OTHER_IMAGE_ENDINGS, walk
from carom.errors import InputError
from carom.progress import progress_bar

if TYPE_CHECKING:
    import torch

    from carom.models.exported import Model


class Prediction(NamedTuple):
    """An image's label and its probability, or the reason why the image could not be read."""

    path: str
    label: str | None = None
    confidence: float | None = None
    error: str | None = None


def predict(
    model: Path,
    paths: Sequence[Path],
    *,
    device: str | None = None,
    batch_size: int = 32,
    weights: Path | None = None,
) -> Iterator[Prediction]:
    """Labels every image at or below `paths`, in order. An unreadable image stops nothing.

    The call finds the images and loads the model. Each batch is labelled when the iterator reaches it.
    """
    images = [image for path in paths for image in find_images(path)]

    from carom.models.exported import load_model

    chosen = choose_device(device)
    return label_images(load_model(model, weights=weights).to(chosen), images, batch_size)


def find_images(path: Path) -> list[str]:
    """Lists the images below a folder, or the file itself, whatever it is called."""
    if path.is_file():
        return [str(path)]
    if not path.is_dir():
        raise InputError(f"There is no file or folder {path}.")
    # Formats that cannot be read are listed too, so that each gets a row with the reason.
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


def choose_device(name: str | None) -> "torch.device":
    """Returns the named device, or by default a GPU if there is one."""
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = ["cpu"]
    if gpus:
        names += ["cuda", *(f"cuda:{number}" for number in range(gpus))]
    if name is not None and name not in names:
        raise InputError(f"There is no device {name!r} here. The choices are {', '.join(names)}.")
    return torch.device(name or ("cuda" if gpus else "cpu"))


def label_images(model: "Model", paths: Sequence[str], batch_size: int) -> Iterator[Prediction]:
    """Yields a prediction for every image file, in order."""
    with progress_bar("labelling", "images", len(paths), brief=True) as bar:
        for start in range(0, len(paths), batch_size):
            yield from _label_batch(model, paths[start : start + batch_size])
            bar.update(min(batch_size, len(paths) - start))


def _label_batch(model: "Model", paths: Sequence[str]) -> list[Prediction]:
    import torch

    from carom.engine.flat import measuring

    images, rows = {}, {}
    for path in paths:
        try:
            images[path] = model.preprocess(path)
        except InputError as error:
            rows[path] = Prediction(path, error=str(error.__cause__))
    if images:
        with torch.no_grad(), measuring(model, model.mean.device):
            logits = model(torch.stack(list(images.values())).to(model.mean.device))
        found = zip(images, logits.argmax(1).tolist(), logits.softmax(1).amax(1).tolist(), strict=True)
        rows |= {
            path: Prediction(path, model.classes[label], round(share, 6)) for path, label, share in found
        }
    return [rows[path] for path in paths]
