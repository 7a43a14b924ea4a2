"""The variance of per-sample prompt gradients, through a head that has not seen the sample."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

_FOLDS = 5
# The prior's deviation for the head's weights, on features whose mean squared length is 1.
_PRIOR = 10.0
_HEAD_STEPS = 100


def feature_slopes(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Each sample's ∂loss/∂features, shape (n, d), under a logistic head fitted to the other folds.

    A head fitted to all would classify them perfectly when n is near d, and every gradient would vanish.
    """
    x = features.double() - features.double().mean(0)
    scale = float(x.square().sum(1).mean().sqrt()) or 1.0
    # In class order, so that each class is spread over the folds.
    folds = torch.empty_like(labels)
    folds[labels.argsort(stable=True)] = torch.arange(len(labels), device=labels.device) % _FOLDS
    x, slopes = F.pad(x / scale, (0, 1), value=1.0), torch.empty_like(x)
    for fold in folds.unique():
        own = folds == fold
        head = _fitted_head(x[~own], labels[~own], classes)
        surprise = (x[own] @ head.T).softmax(1) - F.one_hot(labels[own], classes)
        slopes[own] = surprise @ head[:, :-1] / scale
    return slopes.to(features.dtype)


@torch.enable_grad()
def _fitted_head(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Fits a logistic head. scikit-learn's would have no output for a class that the fold lacks."""
    head = x.new_zeros(classes, x.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [head], max_iter=_HEAD_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(x @ head.T, labels) + head.square().sum() / (2 * _PRIOR**2 * len(x))
        value.backward()
        return value

    optimizer.step(loss)
    return head.detach()


@torch.enable_grad()
def per_sample_gradients(features_of: Callable[[Tensor], Tensor], prompt: Tensor, slopes: Tensor) -> Tensor:
    """Each sample's gradient for the prompt, shape (batch, depth, tokens, width), from one backward pass.

    `features_of` takes a copy of the prompt for each sample, shape (depth, batch, tokens, width). A sample's
    loss depends on its own copy alone, so the gradient of the sum keeps them apart.
    """
    copies = prompt.detach()[:, None].repeat(1, len(slopes), 1, 1).requires_grad_()
    return torch.autograd.grad(features_of(copies), copies, slopes)[0].transpose(0, 1)


def streamed_variance(batches: Iterable[Tensor]) -> Tensor:
    """The variance along the batches' first dimension, with the divisor n − 1.

    Only one batch is alive at a time.
    """
    count, mean, squares = 0, torch.zeros(()), torch.zeros(())
    for batch in batches:
        # Chan's merge, since the difference of two raw moments would cancel.
        own_variance, own_mean = torch.var_mean(batch.double(), dim=0, correction=0)
        shift, share = own_mean - mean, len(batch) / (count + len(batch))
        squares = squares + len(batch) * own_variance + count * share * shift.square()
        count, mean = count + len(batch), mean + share * shift
    return squares / (count - 1)
