"""The one adapter from other libraries' weight files to timm's backbones."""

import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from carom.errors import InputError

Weights = dict[str, Tensor]

# transformers' names for ViT, DINOv2 and CLIP, and timm's for the same tensors. Applied in order.
_RENAMES = (
    (r"^(vit|dinov2|vision_model)\.", ""),
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.(position_embeddings|position_embedding\.weight)", "pos_embed"),
    (r"^embeddings\.(patch_embeddings\.projection|patch_embedding)", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
    (r"^visual_projection", "head"),
    (r"^encoder\.layers?", "blocks"),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"attention\.attention\.([qkv])[a-z]+", r"attn.\1"),
    (r"self_attn\.([qkv])_proj", r"attn.\1"),
    (r"attention\.output\.dense|self_attn\.out_proj", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale([12])\.lambda1", r"ls\1.gamma"),
)
_UNUSED = re.compile(r"(classifier|pooler|text_\w+|logit_scale|embeddings\.(mask_token|position_ids))\b")


def load_weights(backbone: VisionTransformer | ResNet, path: Path, name: str) -> None:
    """Position embeddings are resampled to the backbone's image size."""
    weights = read_weights(path)
    if isinstance(backbone, ResNet):
        # Frozen statistics need no counts, and older files have none.
        counts = {key: torch.tensor(0) for key in backbone.state_dict() if key.endswith("batches_tracked")}
        weights = {key: tensor for key, tensor in weights.items() if not key.startswith("fc.")} | counts
    else:
        weights = _for_vit(weights, backbone, path, name)
    fill(backbone, weights, path, name)


def fill(module: nn.Module, weights: Weights, path: Path, name: str) -> None:
    """Fills every tensor of the module or refuses."""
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
            raise _refusal(path, name, f"{min(keys)} {problem}{more}")
    module.load_state_dict({key: tensor.contiguous() for key, tensor in weights.items()}, assign=True)


def _refusal(path: Path, name: str, reason: str) -> InputError:
    return InputError(f"The weights in {path} are not those of {name}: {reason}. Check arch=.")


def _for_vit(weights: Weights, backbone: VisionTransformer, path: Path, name: str) -> Weights:
    # timm would quietly resample one patch size to another, so compare before it converts anything.
    patches = backbone.patch_embed.proj.weight.shape
    embedding = next((tensor.shape for tensor in weights.values() if tensor.ndim == 4), None)
    if embedding != patches:
        found = f"is {tuple(embedding)}, not {tuple(patches)}" if embedding else "is missing"
        raise _refusal(path, name, f"the patch embedding {found}")
    try:
        if any(re.search(r"(^|\.)encoder\.layers?\.0\.", key) for key in weights):
            weights = _from_transformers(weights)
        weights = checkpoint_filter_fn(weights, backbone)
    except (KeyError, RuntimeError) as error:
        raise _refusal(path, name, f"they cannot be converted ({error})") from error
    return {key: tensor for key, tensor in weights.items() if backbone.num_classes or key[:5] != "head."}


def read_weights(path: Path) -> Weights:
    try:
        stored = read_stored(path)
        return {
            key.removeprefix("module."): tensor.float()
            for key, tensor in stored.items()
            if isinstance(tensor, Tensor)
        }
    except InputError:
        raise
    except Exception as error:  # Each reader has its own errors for a damaged file.
        raise InputError(
            f"The weights in {path} cannot be read ({type(error).__name__}). The file must be complete, "
            "and be safetensors or a PyTorch state dict that holds only tensors."
        ) from error


def read_stored(path: Path) -> dict[Any, Any]:
    """A file's contents by name, without running any pickled code. It raises its readers' own errors."""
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
    """By content, since the hub's cache and people both rename files: a length, then JSON."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _from_transformers(weights: Weights) -> Weights:
    renamed = {}
    for key, tensor in weights.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if not _UNUSED.match(key):
            renamed[key] = tensor
    for key in [key for key in renamed if ".attn.q." in key]:
        parts = [renamed.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
        renamed[key.replace(".q.", ".qkv.")] = torch.cat(parts)
    width = renamed["cls_token"].shape[-1]
    for key in ("cls_token", "pos_embed"):
        renamed[key] = renamed[key].reshape(1, -1, width)
    if "head.weight" in renamed:
        renamed["head.bias"] = torch.zeros(len(renamed["head.weight"]))
    return renamed
