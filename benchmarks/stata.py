"""StatA (Zanella et al., 2025), written from its formulas, as a baseline for `carom adapt`."""

import torch.nn.functional as F
from torch import Tensor

_ROUNDS, _UPDATES, _NEIGHBOURS, _TEMPERATURE = 10, 5, 3, 50


def stata(features: Tensor, logits: Tensor, anchors: Tensor, rows: Tensor, scored: Tensor) -> Tensor:
    """Fits a diagonal Gaussian for each class to `rows`, and returns logits for the `scored` rows.

    The original labels the images that it was fitted to. Here others are labelled by the same update, each
    by itself, with its neighbours among `rows`.
    """
    seen, prior, anchors = features[rows], logits[rows].log_softmax(1), F.normalize(anchors)

    def squares(points: Tensor, centres: Tensor, weights: Tensor) -> Tensor:
        return (
            weights.T @ points.square()
            - 2 * centres * (weights.T @ points)
            + weights.sum(0)[:, None] * centres.square()
        )

    def likelihood(points: Tensor) -> Tensor:
        distances = points.square() @ (1 / variances).T - 2 * points @ (means / variances).T
        return -(distances + (means.square() / variances + variances.log()).sum(1)) / 2 / _TEMPERATURE

    def votes(similarities: Tensor) -> Tensor:
        nearness, nearest = similarities.topk(_NEIGHBOURS)
        return (nearness[..., None] * assigned[nearest]).sum(1)

    assigned, among = prior.exp(), (seen @ seen.T).fill_diagonal_(-1)
    start = squares(seen, anchors, assigned).sum(0) / len(seen)
    means, variances = anchors, start.expand_as(anchors)
    for _ in range(_ROUNDS):
        for _ in range(_UPDATES):
            assigned = (prior + likelihood(seen) + votes(among)).softmax(1)
        counts, mass = (
            assigned.argmax(1).bincount(minlength=len(anchors))[:, None],
            assigned.sum(0)[:, None] + 1e-12,
        )
        trust = counts / (counts + 1)
        means = F.normalize(trust * (assigned.T @ seen) / mass + (1 - trust) * anchors)
        own = squares(seen, means, assigned).clamp(min=0) / mass
        variances = trust * own + (1 - trust) * (start + (anchors - means).square())
    return logits[scored].log_softmax(1) + likelihood(features[scored]) + votes(features[scored] @ seen.T)
