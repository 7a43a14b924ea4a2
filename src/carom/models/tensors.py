"""Reading the safetensors files that carom writes."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from carom.errors import InputError
from carom.records.files import require_format

SELECTED_FORMAT = 1


def read_tensors(path: Path, newest_format: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Reads a file's tensors and metadata, and refuses a format newer than `newest_format`."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if not (version := metadata.get("carom_format", "")).isdecimal():
                raise InputError(f"{path} has no carom_format in its metadata, so carom did not write it.")
            require_format(path, {"format": int(version)}, newest_format)
            return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}).") from error
