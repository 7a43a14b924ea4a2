"""The fast path: timm's plain ViT, computing only what reaches the class token.

The usual form of deep prompts appends them to every image's tokens and drops their outputs after the block.
So they matter only as keys and values, which are the same for every image, and the last block matters only
at the class token. Leaving the rest out changes neither features nor gradients.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, Mlp
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from carom.models.tunings.lora import LowRank
from carom.models.tunings.products import linear

_QUICK = 1.702
_EMBEDDING = ("patch_embed", "cls_token", "reg_token", "pos_embed", "norm_pre")
# The parts that this file computes. A model with any other, even one of a later timm, is not plain.
_KNOWN: dict[type, set[str]] = {
    VisionTransformer: {*_EMBEDDING, "blocks", "norm", "head"},
    Block: {"norm1", "attn", "ls1", "norm2", "mlp", "ls2"},
    Attention: {"qkv", "q_norm", "k_norm", "proj"},
}


def is_plain(model: Any) -> bool:
    """Whether `features` gives what the model itself does."""
    return (
        _has_only_known_parts(model, VisionTransformer)
        and model.global_pool == "token"
        and all(
            _has_only_known_parts(block, Block)
            and _has_only_known_parts(block.attn, Attention)
            and block.attn.qkv.out_features == 3 * model.embed_dim
            for block in model.blocks
        )
    )


def _has_only_known_parts(module: nn.Module, kind: type) -> bool:
    # In eval mode, dropout of every kind passes its input on.
    working = {
        name
        for name, part in module.named_children()
        if not isinstance(part, nn.Identity) and "Drop" not in type(part).__name__
    }
    return type(module) is kind and working | {*dict(module.named_parameters(recurse=False))} <= _KNOWN[kind]


def tokens(vit: Any, images: Tensor, blocks: int) -> Tensor:
    """The tokens after so many blocks, shape (batch, tokens, width)."""
    return through(vit, vit.norm_pre(vit._pos_embed(vit.patch_embed(images))), 0, blocks)


def through(vit: Any, x: Tensor, done: int, blocks: int) -> Tensor:
    """The tokens after so many frozen `blocks`, from those after the first `done`."""
    for block in list(vit.blocks)[done:blocks]:
        x = _block(block, x, None, None, last=False)
    return x


def features(
    vit: Any, x: Tensor, first: int, prompts: Sequence[Tensor] = (), updates: Sequence[LowRank] = ()
) -> Tensor:
    """The features, from the tokens that enter the block `first`.

    Each block from there on has its deep `prompts` or its update of qkv, if there are any.
    """
    for place, block in enumerate(list(vit.blocks)[first:]):
        own = prompts[place] if prompts else None, updates[place] if updates else None
        x = _block(block, x, *own, last=block is vit.blocks[-1])
    return vit.head(vit.norm(x[:, 0]))


def _block(block: Any, x: Tensor, prompts: Tensor | None, update: LowRank | None, last: bool) -> Tensor:
    """timm's pre-norm block on x, shape (batch, tokens, width). The `last` gives only the class token."""
    normed, prompts = block.norm1(x), None if prompts is None else block.norm1(prompts)
    if last and isinstance(block.attn.k_norm, nn.Identity):
        attended = _attention_of_first(block.attn, normed, prompts, update)
    else:
        attended = _attention(block.attn, normed, prompts, update, 1 if last else x.shape[1])
    x = x[:, : attended.shape[1]] + block.ls1(_rows(block.attn.proj, attended))
    return x + block.ls2(_mlp(block.mlp, block.norm2(x)))


def _attention(
    attention: Any, x: Tensor, prompts: Tensor | None, update: LowRank | None, outputs: int
) -> Tensor:
    """Attention at the first `outputs` tokens, before its projection."""
    width = x.shape[-1]

    def heads(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

    def projected(tokens: Tensor, rows: slice) -> Tensor:
        frozen = _rows(attention.qkv, tokens, rows)
        return frozen if update is None else update.added(frozen, tokens, rows)

    queries, memory = projected(x[:, :outputs], slice(width)), projected(x, slice(width, None))
    if prompts is not None:
        memory = torch.cat([memory, projected(prompts, slice(width, None)).expand(len(x), -1, -1)], dim=1)
    keys, values = memory.chunk(2, dim=-1)
    attended = _attend(attention.q_norm(heads(queries)), attention.k_norm(heads(keys)), heads(values))
    return attended.transpose(1, 2).flatten(2)


def _attention_of_first(attention: Any, x: Tensor, prompts: Tensor | None, update: LowRank | None) -> Tensor:
    """Attention at the class token alone, without making any token's key or value.

    Both are linear in the token. So the key weights can be applied to the one query, and the value weights
    to the tokens' weighted mean. The keys' bias shifts all scores alike.
    """
    qkv, heads, width = attention.qkv, attention.num_heads, x.shape[-1]
    weight = qkv.weight if update is None else update.merged(qkv.weight)
    bias = weight.new_zeros(3 * width) if qkv.bias is None else qkv.bias
    if prompts is not None:
        x = torch.cat([x, prompts.expand(len(x), -1, -1)], dim=1)
    to_query, to_keys, to_values = weight.chunk(3)
    query = attention.q_norm(F.linear(x[:, 0], to_query, bias[:width]).unflatten(1, (heads, -1)))
    sought = torch.einsum("bhe,hew->bhw", query * attention.scale, to_keys.unflatten(0, (heads, -1)))
    mean = (sought @ x.mT).softmax(dim=-1) @ x
    values = torch.einsum("bhw,hew->bhe", mean, to_values.unflatten(0, (heads, -1)))
    return (values.flatten(1) + bias[2 * width :]).unsqueeze(1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if not (queries.is_cpu and torch.is_autocast_enabled("cpu")):
        return F.scaled_dot_product_attention(queries, keys, values)
    # On a CPU, this kernel is so much slower in bf16 that it would take back all that the products gain.
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries.float(), keys.float(), values.float())


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    if not _is_plain_mlp(mlp):
        return mlp(x)
    if not isinstance(mlp.act, QuickGELU):
        return _rows(mlp.fc2, mlp.act(_rows(mlp.fc1, x)))
    # CLIP's activation z·sigmoid(cz) is silu(cz)/c. So it takes one kernel on the wide layer, not three.
    wide = linear(_QUICK * x, mlp.fc1.weight, _QUICK * mlp.fc1.bias)
    hidden = F.silu(wide, inplace=not wide.requires_grad)
    return torch.add(mlp.fc2.bias, linear(hidden, mlp.fc2.weight), alpha=1 / _QUICK)


def _is_plain_mlp(mlp: nn.Module) -> bool:
    return type(mlp) is Mlp and isinstance(mlp.norm, nn.Identity) and mlp.fc1.bias is not None


def _rows(layer: nn.Linear, x: Tensor, rows: slice = slice(None)) -> Tensor:
    """Some of a linear layer's outputs, or all."""
    return linear(x, layer.weight[rows], None if layer.bias is None else layer.bias[rows])
