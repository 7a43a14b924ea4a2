"""How well features tell classes apart, without training a classifier."""

from typing import Any

import torch
from torch import Tensor

from carom.errors import InputError


def h_score(features: Any, labels: Any) -> Tensor:
    """H = tr(cov(f)⁺ cov(E[f|Y])) for features (n, d) and class numbers (n,). It is differentiable.

    Classes count by their frequency, and H lies between 0 and C − 1. Noise scores (C−1)·min(d, n−1)/(n−1),
    so with few samples for the width, prefer `h_score_loo`.
    """
    given = as_features(features)
    x, targets = given.double(), _indicators(labels, given)
    # H ignores a column's scale. At this one, rounding is equally large in all of them.
    size = x.detach().square().mean(0).sqrt()
    x = (x - x.mean(0)) / torch.where(size > 0, size, 1)
    # LayerNorm leaves a direction with nothing but rounding, which an inverse would count as a feature.
    inverse = torch.linalg.pinv(
        x.T @ x / len(x), atol=torch.finfo(given.dtype).eps ** 2, rtol=1e-12, hermitian=True
    )
    means = x.T @ targets / len(x)
    return _like((means * (inverse @ means)).sum(), given)


def h_score_loo(features: Any, labels: Any) -> Tensor:
    """H from a ridge regression's leave-one-out errors, in which noise scores about 0 or less.

    With T the centred class indicators over √p, and S the hat matrix of a ridge with an intercept and the
    penalty tr(XᵀX)/d, it is (C − 1) − mean ‖(T − ST)ᵢ‖²/(1 − Sᵢᵢ)². It is differentiable.
    """
    given = as_features(features)
    x, targets = given.double(), _indicators(labels, given)
    x = x - x.mean(0)
    ridge = x.square().sum() / x.shape[1]
    # Features that never vary leave only the intercept, with any penalty.
    penalty = torch.where(ridge > 0, ridge, 1) * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(x.T @ x + penalty), x.T, upper=False)
    leverage = 1 / len(x) + whitened.square().sum(0)
    errors = (targets - whitened.T @ (whitened @ targets)) / (1 - leverage)[:, None]
    return _like(targets.shape[1] - 1 - errors.square().sum(1).mean(), given)


FORMS = {"loo": h_score_loo, "plain": h_score}


def as_features(features: Any) -> Tensor:
    x = as_numbers("features", features)
    if x.ndim != 2 or len(x) < 2 or x.shape[1] == 0:
        raise InputError(
            f"features must have the shape (samples, width) with two or more samples, not {tuple(x.shape)}."
        )
    return x


def as_numbers(name: str, values: Any) -> Tensor:
    """A tensor, an array, or a list of either, as finite floats."""
    try:
        nested = isinstance(values, list | tuple) and all(hasattr(value, "shape") for value in values)
        x = torch.stack(list(map(_tensor, values))) if nested else _tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be numbers in rows of one length ({error}).") from error
    if not torch.isfinite(x).all():
        raise InputError(f"{name} hold NaN or infinity.")
    return x if x.is_floating_point() else x.double()


def _tensor(values: Any) -> Tensor:
    # Python's own floats would lose half their digits.
    return torch.as_tensor(values, dtype=None if hasattr(values, "dtype") else torch.float64)


def _indicators(labels: Any, features: Tensor) -> Tensor:
    """T[i, c] = (1{yᵢ = c} − p_c)/√p_c, over the classes that occur."""
    y = as_numbers("labels", labels).to(features.device)
    if y.shape != features.shape[:1]:
        raise InputError(
            f"labels must have the shape ({len(features)},), one a sample, not {tuple(y.shape)}."
        )
    if (y != y.round()).any():
        raise InputError("labels must be class numbers, and these have fractions.")
    members = (y[:, None] == y.unique()).double()
    shares = members.mean(0)
    return (members - shares) / shares.sqrt()


def _like(score: Tensor, features: Tensor) -> Tensor:
    return score.to(torch.promote_types(features.dtype, torch.float32))
