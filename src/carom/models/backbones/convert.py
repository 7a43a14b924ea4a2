"""Converting transformers' state dicts to timm's and open_clip's, which neither of those libraries does."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

Weights = dict[str, Tensor]

# transformers' names for ViT, DINOv2 and CLIP, and timm's for the same tensors. Since version 5, a
# model's state_dict() has other names than the files that it saves.
_TO_TIMM = (
    (r"^(vit|dinov2|vision_model)\.", ""),
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.(position_embeddings|position_embedding\.weight)", "pos_embed"),
    (r"^embeddings\.(patch_embeddings\.projection|patch_embedding)", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
    (r"^visual_projection", "head"),
    (r"^(encoder\.)?layers?\b", "blocks"),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"attention\.attention\.([qkv])[a-z]+", r"attn.\1"),
    (r"(?:self_attn|attention)\.([qkv])_proj", r"attn.\1"),
    (r"attention\.output\.dense|attention\.o_proj|self_attn\.out_proj", "attn.proj"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.(weights_out|down_proj)", "mlp.fc2"),
    (r"layer_scale([12])\.lambda1", r"ls\1.gamma"),
)
_UNUSED = re.compile(r"(classifier|pooler|text_\w+|logit_scale|embeddings\.(mask_token|position_ids))\b")
# transformers' names for CLIP's text tower, and open_clip's for the same tensors.
_TO_OPEN_CLIP = (
    (r"^text_model\.(embeddings\.)?", ""),
    (r"^position_embedding\.weight", "positional_embedding"),
    (r"^encoder\.layers", "transformer.resblocks"),
    (r"^final_layer_norm", "ln_final"),
    (r"layer_norm", "ln_"),
    (r"self_attn", "attn"),
    (r"fc1", "c_fc"),
    (r"fc2", "c_proj"),
)


def vit_to_timm(weights: Weights) -> Weights:
    """Converts transformers' ViT, DINOv2 or CLIP image tower to timm's. Other state dicts pass unchanged."""
    if not any(re.search(r"(^|\.)embeddings\.(cls_token|class_embedding)$", key) for key in weights):
        return weights
    renamed = {key: tensor for key, tensor in _renamed(weights, _TO_TIMM).items() if not _UNUSED.match(key)}
    for key in [key for key in renamed if ".attn.q." in key]:
        parts = [renamed.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
        renamed[key.replace(".q.", ".qkv.")] = torch.cat(parts)
    for key in [key for key in renamed if ".gate_proj." in key]:
        parts = [renamed.pop(key), renamed.pop(key.replace("gate_proj", "up_proj"))]
        renamed[key.replace("gate_proj", "fc1")] = torch.cat(parts)
    width = renamed["cls_token"].shape[-1]
    for key in ("cls_token", "pos_embed"):
        renamed[key] = renamed[key].reshape(1, -1, width)
    if "reg_token" in renamed:
        # With registers, timm adds positions to the patches alone.
        renamed["cls_token"] = renamed["cls_token"] + renamed["pos_embed"][:, :1]
        renamed["pos_embed"] = renamed["pos_embed"][:, 1:]
    if "head.weight" in renamed:
        renamed["head.bias"] = torch.zeros(len(renamed["head.weight"]))
    return renamed


def text_to_open_clip(weights: Weights) -> Weights:
    """Converts the text tower of transformers' CLIP to open_clip's. Other state dicts pass unchanged."""
    if "text_projection.weight" not in weights:
        return weights
    renamed = _renamed(weights, _TO_OPEN_CLIP)
    renamed["text_projection"] = renamed.pop("text_projection.weight").T
    for key in [key for key in renamed if key.startswith("transformer.") and ".q_proj." in key]:
        parts = [renamed.pop(key.replace("q_proj", f"{part}_proj"), torch.empty(0)) for part in "qkv"]
        renamed[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return renamed


def _renamed(weights: Weights, rules: Sequence[tuple[str, str]]) -> Weights:
    """Applies each (pattern, replacement) to every key, in order."""
    renamed = {}
    for key, tensor in weights.items():
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed
