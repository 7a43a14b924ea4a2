"""The built-in dataset, drawn on demand from data that ships inside scikit-learn and matplotlib.

`handwritten` is real: the UCI optical digits (Alpaydin and Kaynak, 1998). The other two are synthetic.
No handwritten glyph serves two domains, so that none reaches training while its domain is held out.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from carom.data.catalog import Catalog, Domain

DOMAINS = ("handwritten", "synthetic_photo", "synthetic_print")

# Part of every sample's key. Raise it when a drawing changes, so that the fingerprint does.
_VERSION = 1
_PER_CLASS = 60
_SIDE = 64
_FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "Mono", "Mono-Bold")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic")),
    *("cmr10", "cmb10", "cmss10", "cmtt10"),
)


def catalog() -> Catalog:
    labels = [digit for digit in range(10) for _ in range(_PER_CLASS)]
    keys = [f"v{_VERSION}/{digit}/{index}" for index, digit in enumerate(labels)]
    domains = zip(DOMAINS, (_handwritten, _over_photograph, _printed), strict=True)
    return Catalog(
        tuple("0123456789"), tuple(Domain(name, keys, labels, partial(_open, draw)) for name, draw in domains)
    )


def _open(draw: Callable[[int, int], Image.Image], index: int) -> Image.Image:
    return draw(*divmod(index, _PER_CLASS))


def _handwritten(digit: int, number: int) -> Image.Image:
    return Image.fromarray(255 - _ink(digit, number)).convert("RGB")


def _over_photograph(digit: int, number: int) -> Image.Image:
    """A patch of a photograph, inverted under the ink, as in MNIST-M."""
    random = np.random.RandomState([1, digit, number])
    photograph = _photographs()[random.randint(2)]
    top, left = (random.randint(side - _SIDE) for side in photograph.shape[:2])
    patch = photograph[top : top + _SIDE, left : left + _SIDE].astype(np.int16)
    return Image.fromarray(np.abs(patch - _ink(digit, -1 - number)[..., None]).astype(np.uint8))


def _printed(digit: int, number: int) -> Image.Image:
    random = np.random.RandomState([2, digit, number])
    dark, light = tuple(random.randint(0, 90, 3).tolist()), tuple(random.randint(166, 256, 3).tolist())
    ink, paper = (dark, light) if random.rand() < 0.5 else (light, dark)
    font = ImageFont.truetype(_fonts()[number % len(_FONTS)], int(random.randint(44, 62)))
    left, top, right, bottom = font.getbbox(str(digit))
    x, y = _SIDE / 2 + random.uniform(-4, 4, 2)
    image = Image.new("RGB", (_SIDE, _SIDE), paper)
    ImageDraw.Draw(image).text((x - (left + right) / 2, y - (top + bottom) / 2), str(digit), ink, font)
    return image.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR, fillcolor=paper)


def _ink(digit: int, number: int) -> NDArray[np.uint8]:
    """An 8×8 glyph, enlarged, with a margin so that random crops keep it whole."""
    glyph = np.pad(_glyphs()[digit][number] * (255 / 16), 1).astype(np.uint8)
    return np.asarray(Image.fromarray(glyph).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))


@cache
def _glyphs() -> list[NDArray[np.float64]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return [digits.images[digits.target == digit] for digit in range(10)]


@cache
def _photographs() -> list[NDArray[np.uint8]]:
    from sklearn.datasets import load_sample_images

    return list(load_sample_images().images)


@cache
def _fonts() -> list[Path]:
    from matplotlib import get_data_path

    return [Path(get_data_path(), "fonts", "ttf", f"{name}.ttf") for name in _FONTS]
