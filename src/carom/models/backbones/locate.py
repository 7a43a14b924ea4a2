"""Finding the file that holds a backbone's weights, on disk or on the hub."""

import hashlib
from functools import cache
from pathlib import Path

from carom.errors import InputError, reason_of
from carom.models.settings import Architecture

# The names that transformers, timm and open_clip save under, safetensors first.
_FILE_NAMES = (
    "model.safetensors",
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.bin",
    "pytorch_model.bin",
)
_REMEDY = "Pass arch.pretrained=PATH for a local copy, or arch.pretrained=false for random weights."


def locate_weights(arch: Architecture, download: bool, text: bool = False) -> Path | None:
    """Returns the file of a backbone's weights, or None if random weights were asked for.

    With `text`, it takes only open_clip's files from the hub, which hold the text tower.
    """
    if arch.pretrained is False:
        return None
    if isinstance(arch.pretrained, str):
        return _on_disk(Path(arch.pretrained).expanduser())
    if arch.hub is None:
        raise InputError(f"{arch.name} has no pretrained weights. {_REMEDY}")
    if text or arch.family == "open_clip":
        return _from_hub(arch.text_hub or arch.hub, download, [n for n in _FILE_NAMES if "open_clip" in n])
    return _from_hub(arch.hub, download, list(_FILE_NAMES))


def weights_digest(path: Path) -> str:
    """Hashes a local file's content, so that moving it keeps a run's identity and replacing it does not."""
    status = path.stat()
    try:
        return _digest(path, status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


@cache
def _digest(path: Path, _size: int, _modified: int) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _on_disk(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"arch.pretrained names {path}, which does not exist. Give a file or a folder.")
    for candidate in (path, *(path / name for name in _FILE_NAMES)):
        if candidate.is_file():
            return candidate
    raise InputError(f"The folder {path} holds none of {', '.join(_FILE_NAMES)}. Name the weights' file.")


def _from_hub(repository: str, download: bool, names: list[str]) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache comes first: a sweep keeps one version of the weights, and needs no network to restart.
    for name in names:
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
    if not download:
        raise InputError(
            f"The weights {repository} are not in the Hugging Face cache, and download=false (as in "
            f"experiment=smoke). Pass download=true to fetch them. {_REMEDY}"
        )
    for name in names:
        try:
            return Path(hf_hub_download(repository, name))
        except Exception as error:  # The hub's client raises its transport's errors as well as its own.
            cause = error.__cause__ or error
            # By status and not by type, because the client takes a mirror's 404 for a lost connection.
            if 404 in (_status(error), _status(cause)):
                continue
            raise InputError(
                f"The weights {repository} could not be downloaded ({reason_of(cause)}). {_REMEDY}"
            ) from error
    raise InputError(f"The hub has no weights under {repository} (404 for each file name). {_REMEDY}")


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
