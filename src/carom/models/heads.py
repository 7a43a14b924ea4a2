"""A head from class names, by CLIP's text tower."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from carom.errors import InputError
from carom.models.backbones.convert import Weights, text_to_open_clip
from carom.models.backbones.weights import fill, read_weights
from carom.models.settings import Architecture

_TOWER = ("token_embedding.", "positional_embedding", "transformer.", "ln_final.", "text_projection")


@torch.no_grad()
def text_head(arch: Architecture, weights: Path | None, classes: Sequence[str], template: str) -> Tensor:
    """CLIP's logit scale times each class's unit embedding, shape (classes, projection).

    The scale lies in the weights and not after them, or each step would move the logits 100 times as far.
    """
    # Imported here, since it adds seconds to the start of every run.
    import open_clip

    tower = _tower(arch, weights)
    tokens = open_clip.tokenize([template.replace("{}", name.replace("_", " ")) for name in classes])
    embeddings = torch.cat([tower.encode_text(part, normalize=True) for part in tokens.split(64)])  # type: ignore[operator]
    return embeddings * tower.get_parameter("logit_scale").exp()


def _tower(arch: Architecture, path: Path | None) -> nn.Module:
    import open_clip

    config = open_clip.get_model_config(arch.text_model)
    if config is None or config["embed_dim"] != arch.projection:
        raise InputError(
            f"arch.text_model must name open_clip's model for {arch.name}, not {arch.text_model}."
        )
    weights = _text_weights(path) if path else None
    if weights:
        config["text_cfg"]["layers"] = sum(key.endswith("ln_1.weight") for key in weights)
    # open_clip builds both towers or neither.
    config["vision_cfg"] |= {"layers": 1, "width": 64}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        tower: nn.Module = open_clip.CLIP(**config)
    del tower.visual
    if path and weights:
        fill(tower, weights, path, f"{arch.name}'s text tower")
    return tower.eval()


def _text_weights(path: Path) -> Weights:
    weights = text_to_open_clip(read_weights(path))
    if "text_projection" not in weights:
        raise InputError(
            f"The weights in {path} have no text tower, which method=zero_shot and head_init=text need. Give "
            "a whole CLIP model, as open_clip or transformers saves it."
        )
    return {key: tensor for key, tensor in weights.items() if key.startswith((*_TOWER, "logit_scale"))}
