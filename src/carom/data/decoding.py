"""Reading one image file as RGB."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from carom.errors import InputError


def decode(path: Path) -> Image.Image:
    # Some of VLCS's JPEGs are cut short. DomainBed reads what is there, and Pillow has only this switch.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        with Image.open(path) as image:
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey at 255, which turns nearly every pixel white.
                return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)).convert(
                    "RGB"
                )
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"The image {path} cannot be read ({type(error).__name__}). Replace it with a good copy; "
            "removing it changes the domain's split."
        ) from error
