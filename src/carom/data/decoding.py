"""Reading one image file as RGB."""

from pathlib import Path

from PIL import Image, ImageFile

from carom.errors import InputError


def decode(path: Path) -> Image.Image:
    # Some of VLCS's JPEGs are cut short. DomainBed reads what is there, and Pillow has only this switch.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"The image {path} cannot be read ({type(error).__name__}). Replace it with a good copy; "
            "removing it changes the domain's split."
        ) from error
