"""The conditions under which a loss is one fixed, smooth function of the parameters."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import nn


@contextmanager
def measuring(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode and true float32, with every switch put back afterwards.

    Autocast and TF32 keep about three digits, and a finite difference with ε = 1e-3 cancels as many.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
        for kind in kernels:
            stack.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
        # PyTorch has an older switch too, and reading it is an error while the two disagree.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for kind in kernels:
            kind.fp32_precision = "ieee"
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            # cuDNN's recurrent layers have no backward pass in eval mode.
            stack.callback(setattr, backends.cudnn, "enabled", backends.cudnn.enabled)
            backends.cudnn.enabled = False
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
