"""A head from class names, by CLIP's text tower."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.errors import InputError, reason_of
from carom.models.backbones.clip import text_tower
from carom.models.settings import Architecture
from carom.progress import progress_bar

_BATCH = 64


@torch.no_grad()
def text_head(
    arch: Architecture, weights: Path | None, classes: Sequence[str], templates: str | Sequence[str]
) -> Tensor:
    """CLIP's logit scale times each class's unit embedding, shape (classes, projection).

    Several templates' unit embeddings are averaged. The scale lies in the weights and not after them, or
    each step would move the logits 100 times as far.
    """
    import open_clip

    templates = [templates] if isinstance(templates, str) else templates
    texts = [template.replace("{}", name.replace("_", " ")) for name in classes for template in templates]
    try:
        tower, tokens = text_tower(arch, weights), open_clip.get_tokenizer(arch.text_model)(texts)
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(
            f"The text tower of {arch.text_model} or its tokenizer cannot be built ({reason_of(error)}). "
            "SigLIP's and some others need the hub, and `pip install transformers sentencepiece`."
        ) from error
    if getattr(tower.text, "pool_type", None) == "argmax" and tower.text.attn_mask is not None:
        # Under a causal mask, the padding after a text's end cannot reach it. It is most of the 77 tokens.
        tokens = tokens[:, : int(tokens.argmax(dim=1).max()) + 1]
    embeddings = []
    with progress_bar("class names", "texts", len(texts), brief=True) as bar:
        for part in tokens.split(_BATCH):
            embeddings.append(tower.encode_text(part, normalize=True))
            bar.update(len(part))
    by_class = torch.cat(embeddings).unflatten(0, (len(classes), -1))
    units = by_class[:, 0] if len(templates) == 1 else F.normalize(by_class.mean(dim=1), dim=1)
    return units * tower.logit_scale.exp()
