"""From an image file's bytes to upright RGB pixels."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import PIL
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

MAX_PIXELS = 250_000_000
# Part of every cache key. Raise the number when some file's pixels or verdict change.
VERSION = f"2-pillow{PIL.__version__}"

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

# Pillow's own limit is below a 200-megapixel phone's photographs. `_opened` applies ours.
Image.MAX_IMAGE_PIXELS = None


class Unreadable(Exception):
    """Why an image cannot be used, in a few words."""


def decode(data: bytes) -> Image.Image:
    """Decodes an image, or what is left of a damaged one."""
    try:
        return decode_intact(data)
    except Unreadable:
        return salvage(data)


def decode_intact(data: bytes, draft: bool = False) -> Image.Image:
    """Decodes an image, and raises Unreadable if it is damaged.

    With `draft`, a JPEG is read to its end but comes out small: enough to know that it is whole.
    """
    try:
        image = _opened(data)
        if draft:
            image.draft(None, (64, 64))
        return upright_rgb(image)
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise nearly every kind on damaged bytes.
        raise Unreadable(f"damaged ({str(error) or type(error).__name__})") from error


def upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    turn = _UPRIGHT.get(_orientation(image))
    flat = _rgb(image)
    return flat if turn is None else flat.transpose(turn)


def salvage(data: bytes) -> Image.Image:
    """Decodes what there is of a damaged file, as DomainBed does.

    While it runs, `decode_intact` accepts damaged files too.
    """
    with _SALVAGING, _forgiving():
        image = decode_intact(data)
    if image.getcolors(1):
        raise Unreadable("damaged, with nothing of the picture left")
    return image


@contextmanager
def _forgiving() -> Iterator[None]:
    # Pillow has only this global switch.
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _opened(data: bytes) -> Image.Image:
    Image.init()
    try:
        image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if data.startswith(b"version https://git-lfs"):
            raise Unreadable("a Git LFS pointer; run `git lfs pull`") from None
        raise Unreadable("not an image in a format that carom reads" if data else "empty") from None
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(
            f"{image.width:,} × {image.height:,} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    return image


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(Tag.Orientation, 1))
    except Exception:  # A camera's broken metadata is no reason to lose its picture.
        return 1


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _eight_bit(image).convert("RGB")
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer, paper = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    paper.paste(layer, mask=layer)
    return paper


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales an integer or float image to 8-bit grey.

    Pillow would clip 16-bit grey at 255, which turns nearly every pixel white.
    """
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values)
        grey = (values * (255 if values.max() <= 1 else 1)).round().clip(0, 255)
    elif (image.format, image.mode) == ("TIFF", "I") and values.max() <= 255:
        # NumPy's default integers, saved as they were.
        grey = values.clip(0)
    else:
        grey = values.clip(0, 65535) >> 8
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return Image.fromarray(grey.astype(np.uint8))
