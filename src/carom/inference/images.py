"""The images that a path means."""

from pathlib import Path

from carom.data.layouts.walking import IMAGE_ENDINGS, OTHER_IMAGE_ENDINGS, walk
from carom.errors import InputError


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
