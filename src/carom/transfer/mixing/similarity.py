"""The baselines that compare each source with a briefly tuned prompt of the target: SPoT and PANDA."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SPOT_SOURCES = 3


def spot_similarity(sources: Tensor, target: Tensor) -> Tensor:
    """Cosines (M,) between mean tokens, for prompts (M, depth, tokens, width). Blocks lie end to end."""
    return F.cosine_similarity(sources.double().mean(2).flatten(1), target.double().mean(1).flatten()[None])


def spot_weights(similarity: Tensor) -> Tensor:
    """SPoT's weights: proportional to the three greatest cosines, clipped at 0.

    With none above 0, the nearest gets all.
    """
    top = similarity.argsort(descending=True, stable=True)[:_SPOT_SOURCES]
    weights = torch.zeros_like(similarity)
    weights[top] = similarity[top].clamp(min=0)
    if not weights.any():
        weights[top[0]] = 1
    return weights / weights.sum()


def panda_similarity(sources: Tensor, target: Tensor, bare: Tensor) -> Tensor:
    """Cosines (M,) between task embeddings: the mean feature with a prompt, minus the mean without.

    The features are (M, n, d) with the sources' prompts, and (n, d) with the target's and with none.
    """
    origin = bare.double().mean(0)
    return F.cosine_similarity(sources.double().mean(1) - origin, (target.double().mean(0) - origin)[None])
