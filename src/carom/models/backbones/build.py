"""Building a frozen backbone, by timm or by open_clip, and giving it its weights."""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed
from timm.models.deit import VisionTransformerDistilled
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from carom.errors import InputError
from carom.models.backbones import clip
from carom.models.backbones.unwrap import under
from carom.models.backbones.weights import fill, load_weights, read_weights, refusal
from carom.models.settings import Architecture


def build_backbone(arch: Architecture, weights: Path | None) -> nn.Module:
    """Builds a frozen backbone from a file of weights, or with random ones for None.

    It maps normalised images to features, and its `pretrained_cfg` says how to normalise them. Random weights
    are the same for every trial seed, like pretrained ones, because checkpoints leave the backbone out.
    """
    backbone: Any = empty_backbone(arch)
    if _is_all_in_its_file(backbone):
        if weights is None:
            _randomise(backbone)
        else:
            load_weights(backbone, weights, arch.name)
    else:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            backbone = _create(arch)
        if weights is not None:
            load = clip.load_image_tower if arch.family == "open_clip" else _load_any
            load(backbone, weights, arch)
    return backbone.requires_grad_(False)


def empty_backbone(arch: Architecture) -> nn.Module:
    """Builds a backbone with shapes and no storage, since timm's initialisation is slower than loading."""
    with torch.device("meta"):
        backbone = _create(arch)
    if arch.family == "resnet" and not isinstance(backbone, ResNet):
        raise InputError(f"{arch.model} is not one of timm's ResNets. Use arch=timm for other models.")
    if arch.family == "vit" and not isinstance(backbone, VisionTransformer):
        raise InputError(f"{arch.model} is not a VisionTransformer. Use arch=timm for other models.")
    if arch.family == "vit" and (patch := patch_size(backbone)) != arch.patch_size:
        raise InputError(f"arch.patch_size must be {patch} for {arch.model}.")
    return backbone


def feature_width(backbone: Any) -> int:
    # In timm, CLIP's projection is the head, and num_classes=0 leaves it out.
    return backbone.num_classes or backbone.head_hidden_size


def patch_size(backbone: Any) -> int:
    """The side of a ViT's patches, or 1 for a model that has none."""
    embedding = next((part for part in backbone.modules() if isinstance(part, PatchEmbed)), backbone)
    size = getattr(embedding, "patch_size", 1)
    return size if isinstance(size, int) else size[0]


def _create(arch: Architecture) -> nn.Module:
    try:
        backbone: Any = clip.image_tower(arch) if arch.family == "open_clip" else _timm_model(arch)
    except (TypeError, AssertionError) as error:
        raise InputError(f"{arch.model} cannot be built ({error}). Check arch and its options.") from error
    backbone.pretrained_cfg = {
        **backbone.pretrained_cfg,
        **arch.preprocessing(),
        "architecture": arch.model,
        "input_size": (3, arch.image_size, arch.image_size),
        "patch_size": arch.patch_size,
    }
    return backbone.eval()


def _timm_model(arch: Architecture) -> nn.Module:
    if not timm.is_model(arch.model):
        raise InputError(f"arch.model must name one of timm's models, not {arch.model!r}.")
    facts = timm.get_pretrained_cfg(arch.model)
    sized = arch.family == "vit" or (facts is not None and facts.fixed_input_size)
    options: dict[str, Any] = {
        "num_classes": arch.projection,
        **({"img_size": arch.image_size} if sized else {}),
    }
    return timm.create_model(arch.model, **options, **arch.options)


def _is_all_in_its_file(backbone: Any) -> bool:
    """Whether the model needs no initialisation. Others compute tables, such as rotary embeddings."""
    vit = type(backbone) in (VisionTransformer, VisionTransformerDistilled)
    return type(backbone) is ResNet or (vit and type(backbone.patch_embed) is PatchEmbed)


def _load_any(backbone: Any, path: Path, arch: Architecture) -> None:
    """Loads any timm model. timm's own loader passes over missing tensors once the classifier is gone."""
    weights = read_weights(path, own := backbone.state_dict())
    weights = under("visual.trunk.", weights) or weights
    if convert := getattr(sys.modules[type(backbone).__module__], "checkpoint_filter_fn", None):
        try:
            weights = convert(weights, backbone)
        except (KeyError, RuntimeError, AssertionError, ValueError) as error:
            raise refusal(path, arch.name, f"they cannot be converted ({error})", weights) from error
    with torch.device("meta"):
        classifier = timm.create_model(arch.model, **arch.options).state_dict().keys() - own.keys()
    fill(backbone, {key: tensor for key, tensor in weights.items() if key not in classifier}, path, arch.name)


@torch.no_grad()
def _randomise(backbone: nn.Module) -> None:
    generator = torch.Generator().manual_seed(0)
    backbone.to_empty(device="cpu")
    for name, parameter in backbone.named_parameters():
        if parameter.ndim == 1:
            parameter.fill_(0.0 if name.endswith("bias") else 1.0)
        else:
            bound = (3 / parameter[0].numel()) ** 0.5
            parameter.uniform_(-bound, bound, generator=generator)
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_running_stats()
