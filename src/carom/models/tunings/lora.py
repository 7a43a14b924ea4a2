"""Low-rank updates of attention's query, key and value weights (Hu et al., 2022)."""

import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# What timm's and open_clip's attention layers call those weights.
_ATTENTION = re.compile(r"(^|\.)((qkv|kv|[qkv]|[qkv]_proj)\.|in_proj_)weight$")


class LowRank(nn.Module):
    """The update `up @ down` of a weight. It starts at zero."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def merged(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down

    def added(self, frozen: Tensor, x: Tensor, rows: slice) -> Tensor:
        """Adds the update's part to some `rows` of the frozen layer's outputs for x."""
        low = F.linear(x, self.down).flatten(0, -2)
        return torch.addmm(frozen.flatten(0, -2), low, self.up[rows].T).view_as(frozen)


def attention_weights(block: nn.Module) -> list[str]:
    return [name for name, weight in block.named_parameters() if weight.ndim == 2 and _ATTENTION.search(name)]
