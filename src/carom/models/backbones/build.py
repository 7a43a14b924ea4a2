"""Building a frozen timm backbone: a VisionTransformer or a ResNet."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from carom.errors import InputError
from carom.models.backbones.weights import load_weights
from carom.models.settings import Architecture

Backbone = VisionTransformer | ResNet


def build_backbone(arch: Architecture, weights: Path | None) -> Backbone:
    """Builds a frozen backbone from a file of weights, or with random ones for None."""
    backbone = empty_backbone(arch)
    if weights is None:
        _randomise(backbone)
    else:
        load_weights(backbone, weights, arch.name)
    return backbone.requires_grad_(False).eval()


def empty_backbone(arch: Architecture) -> Backbone:
    """Builds a backbone with shapes and no storage, since timm's initialisation is slower than loading."""
    if not timm.is_model(arch.model):
        raise InputError(f"arch.model must name one of timm's models, not {arch.model!r}.")
    options: dict[str, Any] = {"img_size": arch.image_size} if arch.family == "vit" else {}
    try:
        with torch.device("meta"):
            # In timm, CLIP's projection is the head, and num_classes=0 leaves it out.
            backbone = timm.create_model(arch.model, num_classes=arch.projection, **options, **arch.options)
    except TypeError as error:
        raise InputError(f"timm cannot build {arch.model} ({error}). Check arch and its options.") from error
    if arch.family == "resnet":
        if not isinstance(backbone, ResNet):
            raise InputError(f"{arch.model} is not one of timm's ResNets.")
        return backbone
    if not isinstance(backbone, VisionTransformer) or backbone.global_pool != "token":
        raise InputError(f"{arch.model} is not a VisionTransformer that pools by its class token.")
    if backbone.patch_embed.patch_size[0] != arch.patch_size:
        raise InputError(f"arch.patch_size must be {backbone.patch_embed.patch_size[0]} for {arch.model}.")
    return backbone


@torch.no_grad()
def _randomise(backbone: Backbone) -> None:
    """Fills a backbone with random weights.

    They are the same for every trial seed, like pretrained ones, because checkpoints leave the backbone out.
    """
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
