"""Putting prompts' tokens in the order in which they resemble each other most."""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_MOST_ROUNDS = 20


def matching_order(prompts: Tensor) -> Tensor:
    """For prompts (M, depth, tokens, width), the order (M, depth, tokens) in which to take their tokens.

    A block's tokens have no positions, so their order is arbitrary, and a plain mean mixes unrelated ones.
    Each source is assigned to the sum of those before it, and then to the sum of all others until none moves.
    """
    return torch.stack(
        [_in_block(block) for block in F.normalize(prompts.double().cpu(), dim=-1).unbind(1)], 1
    )


def reordered(values: Tensor, order: Tensor) -> Tensor:
    """Applies a matching order to prompts, or to anything of their shape."""
    return values.take_along_dim(order[..., None].to(values.device), dim=2)


def _in_block(tokens: Tensor) -> Tensor:
    order = torch.arange(tokens.shape[1]).repeat(len(tokens), 1)
    placed = torch.cat([tokens[:1], torch.zeros_like(tokens[1:])])
    for round_ in range(_MOST_ROUNDS):
        before = order.clone()
        for source in range(1 if round_ == 0 else 0, len(tokens)):
            if len(tokens) > 1:
                likeness = (placed.sum(0) - placed[source]) @ tokens[source].T
                order[source] = torch.from_numpy(linear_sum_assignment(likeness, maximize=True)[1])
                placed[source] = tokens[source, order[source]]
        if round_ and torch.equal(before, order):
            break
    return order
