"""The models that `carom fit` gives a head: a frozen backbone, or one with LoRA in its last blocks."""

from collections.abc import Sequence

import torch

from carom.models.backbones.build import empty_backbone
from carom.models.backbones.locate import locate_weights, weights_digest
from carom.models.exported import Model
from carom.models.settings import Architecture, Tuning
from carom.models.tunings.any_model import blocks_of
from carom.models.tunings.encoder import Encoder

# The depths whose blocks the head reads: 7 and 10 of 12.
_MIDDLE = (0.58, 0.8)
_RANK = 4


def frozen_model(arch: Architecture, classes: Sequence[str]) -> Model:
    """A model with an empty head, which also reads two middle blocks if the backbone has such."""
    with torch.device("meta"):
        encoder = Encoder(empty_backbone(arch), Tuning("head"))
    depth = len(blocks_of(encoder.backbone))
    middle = sorted({min(round(share * depth), depth - 1) for share in _MIDDLE}) if depth > 1 else []
    if middle and encoder.middle_widths(middle) is None:
        middle = []
    return _model(arch, Tuning("head"), classes, middle)


def lora_model(frozen: Model) -> Model:
    """The same model with LoRA in the blocks after the middle ones, whose outputs so stay as they are."""
    blocks = len(blocks_of(frozen.features.backbone)) - frozen.middle[-1] if frozen.middle else 1
    model = _model(frozen.arch, Tuning("lora", blocks=blocks, rank=_RANK), frozen.classes, frozen.middle)
    model.features.require_cut()
    return model


def _model(arch: Architecture, tuning: Tuning, classes: Sequence[str], middle: Sequence[int]) -> Model:
    weights = locate_weights(arch, download=True)
    with torch.random.fork_rng(devices=[]):
        # For LoRA's start.
        torch.default_generator.manual_seed(0)
        model = Model(arch, weights, tuning, classes, middle, unit_features=True)
    if weights and isinstance(arch.pretrained, str):
        model.digest = weights_digest(weights)
    return model
