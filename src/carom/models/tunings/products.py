"""Products with frozen weights, by the fastest float32 kernel that this CPU has."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Below this many weights, choosing a oneDNN kernel takes longer than the product.
_LEAST_WEIGHTS = 2**16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes `F.linear`, to rounding, by oneDNN where that is faster."""
    frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
    plain = x.is_cpu and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    large = weight.numel() >= _LEAST_WEIGHTS and x.numel() > 0
    if plain and frozen and large and _eager() and onednn_is_faster():
        return _OneDNN.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def _eager() -> bool:
    """Whether no compiler, tracer or `torch.func` transform is active.

    Those need operations that they know.
    """
    recording = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not (recording or torch._C._are_functorch_transforms_active())


@cache
def onednn_is_faster() -> bool:
    """Whether oneDNN multiplies faster than PyTorch's default on this CPU.

    PyTorch multiplies by MKL, which uses AVX-512 on Intel's CPUs only. oneDNN uses it on AMD's too. The CPU's
    name decides, not a timing, so that a machine always rounds the same way.
    """
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    amd = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)
    return bool(amd) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _OneDNN(torch.autograd.Function):
    """A product with a frozen weight, by oneDNN.

    Its backward pass is another such product, so it has derivatives of every order in x.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, outward: Tensor) -> tuple[Tensor, None, None]:
        [weight] = ctx.saved_tensors
        return _OneDNN.apply(outward, weight.T, None), None, None
