"""A ViT with prompts, computing only what reaches the class token."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from carom.models.tunings.products import linear

_QUICK = 1.702


class PromptedViT(nn.Module):
    """A ViT with deep prompts.

    Each block attends to its own prompts, shape (depth, tokens, width), which get no position embedding.

    The plain form appends the prompts to every image's tokens and drops their outputs after the block. So
    prompts matter only as keys and values, which are the same for every image, and the last block matters
    only at the class token. Leaving the rest out changes neither features nor gradients.

    Either kind also runs with a copy of the prompts for each image, shape (depth, batch, tokens, width).
    """

    def __init__(self, backbone: VisionTransformer, tokens: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.prompts = _prompts(backbone, len(backbone.blocks), tokens)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised images (batch, 3, size, size) to features (batch, width)."""
        return _features(self.backbone, _embed(self.backbone, images), self.prompts)


class ShallowPromptedViT(nn.Module):
    """A ViT with shallow prompts.

    Prompts of shape (1, tokens, width) join each image's tokens before the first block, and stay.
    """

    def __init__(self, backbone: VisionTransformer, tokens: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.prompts = _prompts(backbone, 1, tokens)

    def forward(self, images: Tensor) -> Tensor:
        x = torch.cat([_embed(self.backbone, images), self.prompts[0].expand(len(images), -1, -1)], dim=1)
        return _features(self.backbone, x, x.new_empty(len(self.backbone.blocks), 0, x.shape[-1]))


def _prompts(vit: VisionTransformer, depth: int, tokens: int) -> nn.Parameter:
    bound = (6 / (3 * vit.patch_embed.patch_size[0] ** 2 + vit.embed_dim)) ** 0.5
    return nn.Parameter(torch.empty(depth, tokens, vit.embed_dim).uniform_(-bound, bound))


def _embed(vit: VisionTransformer, images: Tensor) -> Tensor:
    return vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))


def _features(vit: VisionTransformer, x: Tensor, prompts_by_block: Tensor) -> Tensor:
    for block, prompts in zip(vit.blocks, prompts_by_block, strict=True):
        x = _block(block, x, prompts, outputs=1 if block is vit.blocks[-1] else x.shape[1])
    return vit.head(vit.norm(x[:, 0]))


def _block(block: Any, x: Tensor, prompts: Tensor, outputs: int) -> Tensor:
    """timm's pre-norm block at the first `outputs` tokens of x, shape (batch, tokens, width)."""
    attention, width = block.attn, x.shape[-1]

    def heads(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

    normed = block.norm1(x)
    queries = _rows(attention.qkv, normed[:, :outputs], slice(width))
    of_image = _rows(attention.qkv, normed, slice(width, None))
    of_prompts = _rows(attention.qkv, block.norm1(prompts), slice(width, None))
    keys, values = torch.cat([of_image, of_prompts.expand(len(x), -1, -1)], dim=1).chunk(2, dim=-1)
    attended = _attend(attention.q_norm(heads(queries)), attention.k_norm(heads(keys)), heads(values))
    x = x[:, :outputs] + block.ls1(_rows(attention.proj, attended.transpose(1, 2).flatten(2)))
    return x + block.ls2(_mlp(block.mlp, block.norm2(x)))


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if not (queries.is_cpu and torch.is_autocast_enabled("cpu")):
        return F.scaled_dot_product_attention(queries, keys, values)
    # On a CPU, this kernel is so much slower in bf16 that it would take back all that the products gain.
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries.float(), keys.float(), values.float())


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    if not _is_plain(mlp):
        return mlp(x)
    if not isinstance(mlp.act, QuickGELU):
        return _rows(mlp.fc2, mlp.act(_rows(mlp.fc1, x)))
    # CLIP's activation z·sigmoid(cz) is silu(cz)/c. So it takes one kernel on the wide layer, not three.
    hidden = F.silu(linear(_QUICK * x, mlp.fc1.weight, _QUICK * mlp.fc1.bias))
    return torch.add(mlp.fc2.bias, linear(hidden, mlp.fc2.weight), alpha=1 / _QUICK)


def _is_plain(mlp: nn.Module) -> bool:
    return isinstance(mlp, Mlp) and isinstance(mlp.norm, nn.Identity) and mlp.fc1.bias is not None


def _rows(layer: nn.Linear, x: Tensor, rows: slice = slice(None)) -> Tensor:
    """Some of a linear layer's outputs, or all."""
    return linear(x, layer.weight[rows], None if layer.bias is None else layer.bias[rows])
