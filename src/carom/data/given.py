"""Images as a caller gives them: paths, folders, PIL images, tensors and arrays, alone or in sequences."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from carom.data.decoding import Picture, Unreadable, read_picture, refusing, to_rgb, upright
from carom.data.deep import Deep, has_deep_colour
from carom.data.folder_images import images_under
from carom.data.levels import Levels
from carom.data.store import Store
from carom.errors import InputError

_CHANNELS = (1, 3, 4)
_ROUNDING = 1e-3
# Subtracting a mean and dividing by a deviation leaves white below this.
_NORMALISED_WHITE = 4


@dataclass(frozen=True)
class Pixels:
    """One image of a caller's array, shape (height, width, channels). Times `scale`, white is 255.

    16-bit integers are deep pixels, as in a file, and have no scale.
    """

    values: NDArray[Any]
    scale: int


# A file's path, or an image in memory.
Given = str | Image.Image | Pixels


def list_images(images: Any) -> list[Given]:
    """Lists the images in order, each folder's by their paths. None is decoded or copied."""
    if isinstance(images, str | os.PathLike):
        return [*images_under(Path(images).expanduser())[0]]
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "detach"):
        tensor = images.detach().cpu()
        # NumPy has no bfloat16.
        images = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif":
        return [*_split_array(images)]
    if not isinstance(images, Iterable) or isinstance(images, bytes | Mapping):
        raise InputError(
            f"An image is a path, a PIL image, a tensor or an array, and not {type(images).__name__}."
        )
    found: list[Given] = []
    for item in images:
        # One missing file among many is reported with the unreadable ones.
        if isinstance(item, str | os.PathLike) and not (path := Path(item).expanduser()).is_dir():
            found.append(str(path))
        else:
            found += list_images(item)
    return found


def open_image(image: Given, levels: Levels | None = None) -> Image.Image:
    """Returns the image as upright RGB, or raises Unreadable. `levels` are the rule for a deep one."""
    return to_rgb(read_given(image), levels)


def read_given(image: Given, salvaged: Callable[[], None] = lambda: None) -> Picture:
    """Decodes an image, or raises Unreadable. If a file could be read only in part, calls `salvaged`."""
    if isinstance(image, str):
        return read_picture(Store(Path()).read(image), salvaged)
    # PIL opens a file lazily, so its decoder may fail only now.
    with refusing("damaged or closed"):
        if not (image.values.size if isinstance(image, Pixels) else image.width * image.height):
            raise Unreadable("empty")
        if isinstance(image, Pixels):
            return _of_array(image.values, image.scale)
        if has_deep_colour(image) and not image.tell() and (file := getattr(image, "fp", None)):
            file.seek(0)
            return read_picture(file.read())
        return upright(image)


def _of_array(values: NDArray[Any], scale: int) -> Picture:
    if _is_deep(values):
        alpha = (
            Deep(values[..., 3:], loose=True).without_rule(values[..., 3]) if values.shape[2] == 4 else None
        )
        return Deep(values[..., :3], alpha, loose=True)
    if values.dtype != np.uint8:
        values = (values.astype(np.float32) * scale).round().clip(0, 255).astype(np.uint8)
    return upright(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values))


def _is_deep(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "ui" and array.dtype.itemsize == 2


def _split_array(array: NDArray[Any]) -> list[Pixels]:
    shape = array.shape
    if array.ndim == 2:
        array = array[None, None]
    elif array.ndim == 3:
        array = array[None] if shape[0] in _CHANNELS or shape[2] in _CHANNELS else array[:, None]
    if array.ndim != 4 or not (array.shape[1] in _CHANNELS or array.shape[3] in _CHANNELS):
        raise InputError(
            f"An array of shape {shape} is not an image. Give (3, height, width), or (images, 3, height, "
            "width) for several."
        )
    if array.shape[1] in _CHANNELS:
        array = array.transpose(0, 2, 3, 1)
    scale = _scale(array) if array.size and array.dtype != np.uint8 and not _is_deep(array) else 1
    return [Pixels(values, scale) for values in array]


def _scale(array: NDArray[Any]) -> int:
    """The factor that brings an array's values to the range 0 to 255."""
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        raise InputError("An image holds NaN or infinity. Give pixels from 0 to 255, or from 0 to 1.")
    if low >= -_ROUNDING and high <= 1 + _ROUNDING and array.dtype.kind in "bf":
        return 255
    span = f"An image has values from {low:.4g} to {high:.4g}"
    if low < -_ROUNDING or (high < _NORMALISED_WHITE and (array % 1).any()):
        raise InputError(
            f"{span}, so it looks normalised. The model normalises images itself: give pixels from 0 to 255, "
            "or from 0 to 1."
        )
    if high > 255 + _ROUNDING:
        raise InputError(f"{span}. Scale its pixels to lie from 0 to 255, or from 0 to 1.")
    return 1
