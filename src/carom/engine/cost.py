"""The arithmetic that a model takes for an image, and how much of it this machine does in a second."""

import time
from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from carom.data.scan import usable_cores
from carom.engine.devices import bf16_is_fast
from carom.engine.frozen import stored_form
from carom.errors import InputError
from carom.models.classifier import empty_classifier
from carom.models.settings import Architecture, Tuning
from carom.models.tunings.any_model import blank_images
from carom.models.tunings.products import linear

_IMAGES = 32
# The share of an MLP's speed that a whole model reaches, with its attention, norms and copies.
_EFFICIENCY = {torch.float64: 0.85, torch.float32: 0.85, torch.bfloat16: 0.55}


class ModelCost(NamedTuple):
    """Operations an image: of the frozen part, and of the rest without and with its gradient."""

    frozen: float
    forward: float
    gradient: float
    trainable: int
    cut: str
    stored_bytes: int


class Speed(NamedTuple):
    """Operations a second in the steps' precision and in that of scoring, and the cores that load images."""

    steps: float
    measuring: float
    loaders: int


def model_cost(arch: Architecture, tuning: Tuning, classes: int) -> ModelCost:
    """Counts on a model without storage, so it loads no weights."""
    model = empty_classifier(arch, tuning, classes)
    model.reads_store, images = True, blank_images(model.features.backbone, _IMAGES)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with FlopCounterMode(display=False) as counter:
        stored = model.frozen(images)
        frozen = counter.get_total_flops()
        logits = model(stored)
        forward = counter.get_total_flops() - frozen
        torch.autograd.grad(logits.sum(), trainable, allow_unused=True)
        gradient = counter.get_total_flops() - frozen
    shape, dtype = stored_form(model)
    counts = frozen / _IMAGES, forward / _IMAGES, gradient / _IMAGES
    size = sum(parameter.numel() for parameter in trainable)
    return ModelCost(*counts, size, model.features.cut, prod(shape) * np.dtype(dtype).itemsize)


def speed_of(accelerator: str, precision: str) -> Speed:
    """Times a ViT's MLP on the device that a run would take."""
    on_gpu = accelerator != "cpu" and torch.cuda.is_available()
    if accelerator in ("cuda", "gpu") and not on_gpu:
        raise InputError("this machine has no GPU to time.")
    device = torch.device("cuda" if on_gpu else "cpu")
    measuring = _operations_a_second(device, torch.float64 if precision == "64-true" else torch.float32)
    bf16 = precision == "bf16-mixed" or (precision == "auto" and bf16_is_fast(device))
    steps = _operations_a_second(device, torch.bfloat16) if bf16 else measuring
    return Speed(steps, measuring, min(8, usable_cores()) if on_gpu else 1)


def _operations_a_second(device: torch.device, dtype: torch.dtype) -> float:
    rows, width = 8192 if device.type == "cuda" else 384, 768
    x, wide = (torch.full((count, width), 0.01, device=device, dtype=dtype) for count in (rows, 4 * width))
    narrow = wide.T.contiguous()
    # Reading a number waits for a GPU.
    seconds = np.median(
        [_timed(lambda: float(linear(F.gelu(linear(x, wide)), narrow)[0, 0])) for _ in range(5)]
    )
    return _EFFICIENCY[dtype] * 16 * rows * width**2 / float(seconds)


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
