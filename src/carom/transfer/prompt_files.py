"""Reading a trained prompt from one of carom's files, or from one of the VPT repository's."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from carom.errors import InputError
from carom.models import exported
from carom.models.backbones.files import is_safetensors, read_stored
from carom.models.tensors import read_tensors

PROMPTS = "features.prompts"

_FIRST, _REST = ("shallow_prompt", "prompt_embeddings"), ("deep_prompt", "deep_prompt_embeddings")
_REBUILD = np.empty(0).__reduce__()[0]
# What pickle calls to restore an array of floats, under NumPy 1's name and NumPy 2's. None runs other code.
_ARRAYS: list[Any] = [
    *((_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("float16", "float32", "float64")),
]


@dataclass(frozen=True)
class PromptFile:
    """A prompt that was read from a file, and what is known of its training.

    `prompt` is (depth, tokens, width). Only carom's files know their `settings` and `classes`. `trained_on`
    gives some images' hashes for each task or domain that shaped the prompt, if it is known.
    """

    prompt: Tensor
    settings: dict[str, Any] | None = None
    classes: tuple[str, ...] = ()
    trained_on: dict[str, list[str]] | None = None


def read_prompt(path: Path) -> PromptFile:
    found = _read_ours(path) if _is_ours(path) else PromptFile(_read_vpt(path))
    if not torch.isfinite(found.prompt).all():
        raise InputError(f"The prompt in {path} holds NaN or infinity. Train it again.")
    return found


def _is_ours(path: Path) -> bool:
    if not is_safetensors(path):
        return False
    try:
        with safe_open(path, "pt") as file:
            return "carom_format" in (file.metadata() or {})
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}).") from error


def _read_ours(path: Path) -> PromptFile:
    tensors, metadata = read_tensors(path, exported.FORMAT)
    if PROMPTS not in tensors:
        raise InputError(f"{path} holds no prompts. A source must come from tuning=deep or tuning=shallow.")
    try:
        # A run's selected/ files keep at the top what an export keeps under "run".
        keys = {"settings", "trained_on"} & {*metadata}
        run = json.loads(metadata["run"]) if "run" in metadata else {k: json.loads(metadata[k]) for k in keys}
        classes = () if run.get("numbered_classes") else tuple(json.loads(metadata["classes"]))
        seen = run.get("trained_on") and {
            name: list(fingerprint) for name, fingerprint in run["trained_on"].items()
        }
        return PromptFile(tensors[PROMPTS], dict(run["settings"]), classes, seen)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The description in {path} is damaged ({error!r}).") from error


def _read_vpt(path: Path) -> Tensor:
    """Reads the prompts of a file from the VPT repository.

    VPT keeps the first block's prompts (1, p, width) apart from the others' (depth − 1, p, width).
    """
    try:
        with torch.serialization.safe_globals(_ARRAYS):
            content = read_stored(path)
        for wrapper in ("model", "state_dict"):
            content = content.get(wrapper, content)
        stored = {str(key): value for key, value in content.items()}
    except InputError:
        raise
    except Exception as error:  # Each reader has its own errors for a damaged file.
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}). It must be whole, and hold only tensors and "
            "NumPy arrays, since carom runs no pickled code."
        ) from error
    if any("prompt_proj." in key for key in stored):
        raise InputError(
            f"The prompts in {path} pass through a projection, which carom's models do not have."
        )
    first, rest = (_one(stored, names, path) for names in (_FIRST, _REST))
    if first is None:
        raise InputError(f"{path} holds no prompts: it has no {' or '.join(_FIRST)}.")
    if len(first) != 1 or (rest is not None and rest.shape[1:] != first.shape[1:]):
        raise InputError(f"The prompts in {path} do not have the shapes that VPT gives them.")
    return first if rest is None else torch.cat([first, rest])


def _one(stored: Mapping[str, Any], names: tuple[str, ...], path: Path) -> Tensor | None:
    keys = [key for key in stored if key.rpartition(".")[2] in names]
    if len(keys) > 1:
        raise InputError(f"{path} holds several prompts: {', '.join(keys)}. Save each in a file of its own.")
    if not keys:
        return None
    if not isinstance(value := stored[keys[0]], Tensor | np.ndarray) or value.ndim != 3:
        raise InputError(f"{keys[0]} in {path} is no array of the shape (blocks, tokens, width).")
    return torch.as_tensor(value).detach().float()
