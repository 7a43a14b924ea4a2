"""What the ONNX and timm files share: a copy with LoRA merged in, and the check against the model itself."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carom.errors import InputError
from carom.models.classifier import Classifier
from carom.models.tunings import any_model
from carom.models.tunings.lora import attention_weights

# Of the largest logit. Rounding in float32 stays well below it.
_TOLERANCE = 1e-3


class Converted(NamedTuple):
    """The largest `difference` from the model's logits that a file's check found, and code that uses it."""

    difference: float
    usage: str


def cpu_copy(model: Classifier) -> Classifier:
    """A frozen copy in float32 that takes pixels, wherever the model itself is."""
    own = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    own.reads_store = False
    return own


@torch.no_grad()
def merged_backbone(model: Classifier) -> nn.Module:
    """A copy of the backbone, with LoRA's updates added to its weights."""
    backbone = copy.deepcopy(model.features.backbone)
    if model.tuning.rank:
        tuned = list(any_model.blocks_of(backbone).values())[model.features.first :]
        weights = [block.get_parameter(name) for block in tuned for name in attention_weights(block)]
        updates: Any = model.features.lora.values()
        for weight, update in zip(weights, updates, strict=True):
            weight.copy_(update.merged(weight))
    return backbone


def trial_images(count: int, size: int) -> Tensor:
    """Smooth random colours from 0 to 255, which differ more in their features than noise does."""
    coarse = torch.rand(count, 3, 7, 7, generator=torch.Generator().manual_seed(count))
    return 255 * F.interpolate(coarse, size, mode="bilinear")


@torch.no_grad()
def checked_difference(model: Classifier, size: int, other: Callable[[Tensor], Tensor], name: str) -> float:
    """The largest difference between the model's logits and the `other`'s. Refuses more than rounding."""
    largest = 0.0
    for count in (1, 3):
        images = trial_images(count, size)
        expected, found = model(images), other(images)
        if not expected.isfinite().all():
            raise InputError("The model's logits are not finite, so nothing was written. Train it again.")
        difference = float((found - expected).abs().max()) if found.shape == expected.shape else torch.inf
        if not difference <= _TOLERANCE * max(1.0, float(expected.abs().max())):
            raise InputError(
                f"The logits in {name} differ from the model's by {difference:.2g}, so nothing was written. "
                "Use the .safetensors file, with carom.load_model."
            )
        largest = max(largest, difference)
    return largest
