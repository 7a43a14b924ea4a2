"""Reading files of weights without running pickled code, and loading them into timm's backbones."""

import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models import clean_state_dict
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from carom.errors import InputError
from carom.models.backbones.convert import Weights, vit_to_timm


def load_weights(backbone: VisionTransformer | ResNet, path: Path, name: str) -> None:
    """Loads a file into a backbone, resampling position embeddings to its image size."""
    weights = read_weights(path)
    if isinstance(backbone, ResNet):
        # Frozen statistics need no counts, and older files have none.
        counts = {key: torch.tensor(0) for key in backbone.state_dict() if key.endswith("batches_tracked")}
        weights = {key: tensor for key, tensor in weights.items() if not key.startswith("fc.")} | counts
    else:
        weights = _for_vit(weights, backbone, path, name)
    fill(backbone, weights, path, name)


def fill(module: nn.Module, weights: Weights, path: Path, name: str) -> None:
    """Loads every tensor of the module, or refuses with the first that does not fit."""
    expected = module.state_dict()
    for problem, keys in (
        ("is missing", expected.keys() - weights.keys()),
        ("has no place in it", weights.keys() - expected.keys()),
        (
            "has another shape",
            {k for k in expected.keys() & weights if expected[k].shape != weights[k].shape},
        ),
    ):
        if keys:
            more = f" (and {len(keys) - 1} more)" if len(keys) > 1 else ""
            raise refusal(path, name, f"{min(keys)} {problem}{more}")
    module.load_state_dict({key: tensor.contiguous() for key, tensor in weights.items()}, assign=True)


def refusal(path: Path, name: str, reason: str, keys: Collection[str] = ()) -> InputError:
    """The error for a file whose weights do not fit."""
    return InputError(f"The weights in {path} are not those of {name}: {reason}. Check arch=.")


def _for_vit(weights: Weights, backbone: VisionTransformer, path: Path, name: str) -> Weights:
    # timm would quietly resample one patch size to another, so compare before it converts anything.
    patches = backbone.patch_embed.proj.weight.shape
    embedding = next((tensor.shape for tensor in weights.values() if tensor.ndim == 4), None)
    if embedding != patches:
        found = f"is {tuple(embedding)}, not {tuple(patches)}" if embedding else "is missing"
        raise refusal(path, name, f"the patch embedding {found}")
    try:
        weights = checkpoint_filter_fn(vit_to_timm(weights), backbone)
    except (KeyError, RuntimeError) as error:
        raise refusal(path, name, f"they cannot be converted ({error})") from error
    return {key: tensor for key, tensor in weights.items() if backbone.num_classes or key[:5] != "head."}


def read_weights(path: Path, expected: Collection[str] = ()) -> Weights:
    try:
        stored = read_stored(path)
        return clean_state_dict(
            {k: value.float() for k, value in stored.items() if isinstance(value, Tensor)}
        )
    except InputError:
        raise
    except Exception as error:  # Each reader has its own errors for a damaged file.
        raise InputError(
            f"The weights in {path} cannot be read ({type(error).__name__}). The file must be complete, "
            "and be safetensors or a PyTorch state dict that holds only tensors."
        ) from error


def read_stored(path: Path) -> dict[Any, Any]:
    """A file's contents by name, without running any pickled code. It raises its readers' own errors."""
    # Not timm's or open_clip's load_state_dict, which tell safetensors by the file's ending alone.
    if is_safetensors(path):
        stored: Any = load_file(path)
    elif _is_torchscript(path):
        raise InputError(
            f"{path} is a TorchScript program, which carom does not run. Save its tensors with "
            "torch.save(torch.jit.load(PATH).state_dict(), NEW_PATH), and pass that file."
        )
    else:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    for wrapper in ("model", "state_dict"):
        stored = stored.get(wrapper, stored)
    return dict(stored.items())


def is_safetensors(path: Path) -> bool:
    """Whether a file starts as safetensors does: a length, then JSON.

    Its name cannot tell, since the hub's cache and people both rename files.
    """
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
