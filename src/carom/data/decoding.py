"""From an image file's bytes to upright RGB pixels."""

import io
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import PIL
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from carom.data.deep import Deep, read_deep
from carom.data.levels import Levels
from carom.data.pillow_limit import MAX_PIXELS, allowing

# Part of every cache key. Raise the number when some file's pixels change.
VERSION = f"2-pillow{PIL.__version__}"

# An image as its file has it: upright RGB, or values that still need a rule.
Picture = Image.Image | Deep

# Told by content, whatever the file is called. Pillow's other formats include some that start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF", "JPEG2000")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SALVAGING = threading.Lock()


class Unreadable(Exception):
    """Why an image cannot be used, in a few words."""


class OutOfMemory(Unreadable):
    """The image may be sound, so a dataset must not go on without it."""

    def __init__(self, reason: str = "too large for the memory that is free") -> None:
        super().__init__(reason)


def decode(data: bytes, levels: Levels | None = None) -> Image.Image:
    """Decodes an image, or what is left of a damaged one, to RGB. `levels` are the rule for a deep one."""
    return to_rgb(read_picture(data), levels)


def read_picture(data: bytes, salvaged: Callable[[], None] = lambda: None) -> Picture:
    """Decodes an image. If only a part of it could be read, calls `salvaged`."""
    try:
        return decode_intact(data)
    except OutOfMemory:
        raise
    except Unreadable:
        left = salvage(data)
    salvaged()
    return left


def decode_intact(data: bytes, draft: bool = False) -> Picture:
    """Decodes an image, and raises Unreadable if it is damaged.

    With `draft`, a JPEG is read to its end but comes out small, with its `full_size` in its `info`.
    """
    with refusing("damaged"):
        image = _opened(data)
        size = image.size
        if not draft or image.format not in ("JPEG", "MPO"):
            return upright(image, lambda: _opened(data))
        image.draft(None, (64, 64))
        small = upright(image)
        assert isinstance(small, Image.Image)
        small.info["full_size"] = size[::-1] if _orientation(image) in (5, 6, 7, 8) else size
        return small


def upright(image: Image.Image, reopen: Callable[[], Image.Image] | None = None) -> Picture:
    """Decodes an open image. Only with a way to `reopen` it does 16-bit colour keep its low bytes."""
    with allowing(image.width * image.height):
        if not (deep := read_deep(image, reopen)):
            image.load()
    turn = _UPRIGHT.get(_orientation(image))
    if deep:
        return replace(deep, turn=turn)
    return _rgb(image) if turn is None else _rgb(image).transpose(turn)


def to_rgb(picture: Picture, levels: Levels | None) -> Image.Image:
    if not isinstance(picture, Deep):
        return picture
    with refusing("damaged"):
        return _rgb(picture.eight_bit(levels))


def salvage(data: bytes) -> Picture:
    """Decodes what there is of a damaged file, as DomainBed does.

    While it runs, `decode_intact` accepts damaged files too.
    """
    with _SALVAGING, _forgiving():
        left = decode_intact(data)
    if left.values.min() == left.values.max() if isinstance(left, Deep) else left.getcolors(1):
        raise Unreadable("damaged, with nothing of the picture left")
    return left


@contextmanager
def refusing(verdict: str) -> Iterator[None]:
    """Turns any error into Unreadable. Decoders raise nearly every kind on damaged bytes."""
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        # Pillow's codecs and libheif report it in words.
        if isinstance(error, MemoryError) or "out of memory" in reason.lower() or "bad_alloc" in reason:
            raise OutOfMemory from error
        raise Unreadable(f"{verdict} ({reason})") from error


@contextmanager
def _forgiving() -> Iterator[None]:
    # Pillow has only this global switch.
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _opened(data: bytes) -> Image.Image:
    try:
        image = _identified(data)
    except Image.DecompressionBombError:
        # WebP and GIF apply Pillow's limit as they read the header.
        with allowing(MAX_PIXELS):
            image = _identified(data)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(
            f"{image.width:,} × {image.height:,} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    return image


def _identified(data: bytes) -> Image.Image:
    """Reads a file's header. `Image.open` would apply Pillow's limit, and need HEIF registered for all."""
    for opener in _openers(data[:16]):
        # What Pillow's openers raise for another format.
        with suppress(SyntaxError, IndexError, TypeError, struct.error):
            image: Image.Image = opener(io.BytesIO(data), "")
            return image
    if data.startswith(b"version https://git-lfs"):
        raise Unreadable("a Git LFS pointer; run `git lfs pull`")
    reason = "not an image in a format that carom reads"
    if data.startswith((b"II*\0", b"MM\0*", b"II+\0")):
        reason += ": a TIFF that is damaged, or has 64-bit numbers, floats in colour or extra bands"
    raise Unreadable(reason if data else "empty")


def _openers(start: bytes) -> Iterator[Callable[..., Any]]:
    Image.init()
    for opener, accepts in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        # A text says that this Pillow was built without the format.
        if accepts is None or ((accepted := accepts(start)) and not isinstance(accepted, str)):
            yield opener
    if start[4:8] == b"ftyp":
        # Imported here, since few datasets need it. It turns a photo upright, and resets the EXIF tag.
        from pillow_heif import HeifImageFile

        yield HeifImageFile


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(Tag.Orientation, 1))
    except Exception:  # A camera's broken metadata is no reason to lose its picture.
        return 1


def _rgb(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    paper.paste(layer, mask=layer)
    return paper
