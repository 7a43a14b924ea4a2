"""The kinds of file that a model is written as, and which files they may replace. Free of torch."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from carom.errors import InputError
from carom.records.files import require_replaceable
from carom.records.transfer import TransferFolder

OWN, ONNX, TIMM = ".safetensors", ".onnx", (".pth", ".pt")


def require_output(path: Path) -> None:
    """Refuses an unknown ending, a place that cannot be written, and a file that carom did not export."""
    if path.suffix == OWN:
        if path == (job := TransferFolder(path.parent)).model and path.exists() and job.metrics.exists():
            raise InputError(f"{path} belongs to a stored transfer, which needs it. Choose another name.")
        require_replaceable(path, "a model of carom's", lambda _: is_model(path))
    elif path.suffix == ONNX:
        # The producer's name follows the format's version.
        require_replaceable(path, "an ONNX file of carom's", lambda start: b"\x12\x05carom" in start[:16])
    elif path.suffix in TIMM:
        require_replaceable(
            path, "a timm file of carom's", lambda start: start.startswith(b"PK") and b"carom_format" in start
        )
    else:
        raise InputError(f"A model's name must end in .safetensors, .onnx, .pth or .pt, and {path} does not.")


def require_model_path(path: Path) -> None:
    """Refuses a path that carom's own format may not take: another ending, or a file that is no model."""
    if path.suffix != OWN:
        raise InputError(f"A model's name must end in .safetensors, and {path} does not.")
    require_output(path)


def is_model(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with safe_open(path, "numpy") as file:
            return {"carom_format", "backbone"} <= (file.metadata() or {}).keys()
    except SafetensorError:
        return False
