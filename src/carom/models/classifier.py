"""The whole model, from pixels to logits."""

from collections import OrderedDict
from typing import Any, Self

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from carom.models.backbones.build import Backbone, empty_backbone
from carom.models.settings import Architecture, Tuning
from carom.models.tunings.prompts import PromptedViT, ShallowPromptedViT


class Classifier(nn.Module):
    """A linear head on a backbone, in which only what `tuning` names requires grad.

    Images are RGB from 0 to 255, shape (batch, 3, size, size). The model normalises them as its weights
    expect, so that the data is the same for every backbone and stays in bytes until it is used.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, tuning: Tuning, classes: int) -> None:
        super().__init__()
        self.tuning = tuning
        self.features = _tuned(backbone, tuning)
        self.head = nn.Linear(backbone.num_classes or backbone.num_features, classes)
        # A random head sends the prompts large, meaningless gradients, which a short run never makes good.
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        # CLIP compares class names and images by their cosine.
        self.unit_features = tuning.template is not None
        preprocessing = vars(backbone)["pretrained_cfg"]
        for name in ("mean", "std"):
            self.register_buffer(
                name, 255 * torch.tensor(preprocessing[name]).view(3, 1, 1), persistent=False
            )

    def forward(self, images: Tensor, with_features: bool = False) -> Any:
        """The logits; `with_features` adds the backbone's features, before any scaling to unit length."""
        features = self.features((images - self.mean) / self.std)
        logits = self.head(F.normalize(features, dim=1) if self.unit_features else features)
        return (logits, features) if with_features else logits

    def train(self, mode: bool = True) -> Self:
        """Sets the head's mode. The backbone stays in eval mode, so that no output depends on its batch."""
        super().train(mode)
        self.features.eval()
        return self


def fresh_classifier(
    backbone: Backbone, tuning: Tuning, classes: int, seed: int, double: bool, compiled: bool
) -> Classifier:
    """A model whose start depends on the seed alone. The caller's random numbers stay as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = Classifier(backbone, tuning, classes)
    if double:
        model.double()
    if compiled:
        model.features.compile()
    return model


def count_trainable(arch: Architecture, tuning: Tuning, classes: int) -> int:
    """Counts the trainable parameters, N, without loading any weights."""
    model = Classifier(empty_backbone(arch).requires_grad_(False), tuning, classes)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def _tuned(backbone: Backbone, tuning: Tuning) -> nn.Module:
    if tuning.tokens is not None:
        assert isinstance(backbone, VisionTransformer)
        return (PromptedViT if tuning.name == "deep" else ShallowPromptedViT)(backbone, tuning.tokens)
    backbone.requires_grad_(tuning.name == "full")
    if tuning.name == "norm":
        for module in backbone.modules():
            if isinstance(module, nn.LayerNorm | nn.BatchNorm2d | nn.GroupNorm):
                module.requires_grad_()
    # So that the backbone's tensors have the same names under every tuning.
    return nn.Sequential(OrderedDict(backbone=backbone))
