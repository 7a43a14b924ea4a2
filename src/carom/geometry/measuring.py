"""The conditions under which a loss is one fixed, smooth function of the parameters."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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

        def switch(owner: object, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        for kernels in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul):
            switch(kernels, "fp32_precision", "ieee")
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            # cuDNN's recurrent layers have no backward pass in eval mode.
            switch(backends.cudnn, "enabled", False)
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
