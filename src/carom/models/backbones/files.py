"""Reading safetensors and PyTorch files without running pickled code."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from carom.errors import InputError
from carom.models.backbones.convert import Weights

# The objects in a file from before PyTorch 1.6 cannot be listed, so the usual ones are assumed.
_USUAL_OBJECTS = (
    "argparse.Namespace",
    "pathlib.PosixPath",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
)
_NO_DICTS = ("numpy.", "pathlib.", "random.", "torch._C.", "collections.deque")


class _AsDict:
    """Stands in for a pickled object that may be a dict. torch sets items in no subclass, so it makes one."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _AsNothing(list[Any]):
    """Stands in for any other pickled object. It takes any state, and can be a dict's key."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_state_dicts(path: Path) -> dict[str, Weights]:
    """Reads each dict of tensors in a file, by the dotted keys that lead to it. The outermost has ""."""
    try:
        found = dict(_state_dicts(_read_with_stand_ins(path), ""))
    except InputError:
        raise
    except Exception as error:  # Each reader has its own errors for a damaged file.
        raise InputError(
            f"The weights in {path} cannot be read ({type(error).__name__}). The file must be complete, and "
            "be safetensors or a PyTorch checkpoint whose tensors can be read without running pickled code."
        ) from error
    if not found:
        raise InputError(
            f"The weights in {path} cannot be read: it holds no state dict. If it is a whole pickled model, "
            "which carom does not run, save model.state_dict() and pass that file."
        )
    return found


def read_stored(path: Path) -> Any:
    """Reads a file as it was saved. It raises its readers' own errors, as for any pickled object."""
    # Not timm's or open_clip's load_state_dict, which tell safetensors by the file's ending alone.
    if is_safetensors(path):
        return load_file(path)
    if _is_torchscript(path):
        raise InputError(
            f"{path} is a TorchScript program, which carom does not run. Save its tensors with "
            "torch.save(torch.jit.load(PATH).state_dict(), NEW_PATH), and pass that file."
        )
    return torch.load(path, map_location="cpu", weights_only=True)


def is_safetensors(path: Path) -> bool:
    """Whether a file starts as safetensors does: a length, then JSON.

    Its name cannot tell, since the hub's cache and people both rename files.
    """
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _read_with_stand_ins(path: Path) -> Any:
    """Reads a file with an empty stand-in for each object that torch does not allow.

    Checkpoints keep arguments and configs beside their tensors. Their classes are never imported or called.
    """
    if is_safetensors(path) or _is_torchscript(path):
        return read_stored(path)
    names = (
        torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if zipfile.is_zipfile(path)
        else _USUAL_OBJECTS
    )
    # A name does not tell how its object is pickled, so there is a second guess.
    guesses: list[Any] = [(_AsNothing if name.startswith(_NO_DICTS) else _AsDict, name) for name in names]
    with suppress(TypeError, ValueError, pickle.UnpicklingError), torch.serialization.safe_globals(guesses):
        return read_stored(path)
    with torch.serialization.safe_globals([(_AsNothing, name) for name in names]):
        return read_stored(path)


def _state_dicts(stored: object, place: str) -> Iterator[tuple[str, Weights]]:
    if not isinstance(stored, dict):
        return
    named = {key: stored[key] for key in stored if isinstance(key, str)}
    if tensors := {key: value for key, value in named.items() if isinstance(value, Tensor)}:
        yield place, tensors
    for key, value in named.items():
        yield from _state_dicts(value, f"{place}{key}.")


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
