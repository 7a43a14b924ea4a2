"""Minimising over weights that are 0 or more and sum to 1."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

_MOST_STEPS = 100
# For an objective whose range is about 1.
_TOLERANCE = 1e-9


def minimise(objective: Callable[[Tensor], Tensor], starts: Iterable[Tensor]) -> Tensor:
    """The lowest of SLSQP's ends from each start, and never worse than a start. Ties go to the earliest."""
    found = [point for start in starts for point in (start, _descend(objective, start))]
    with torch.no_grad():
        return min(found, key=lambda point: round(float(objective(point)) / _TOLERANCE))


def _descend(objective: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    @torch.enable_grad()
    def value_and_slope(x: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        point = start.new_tensor(x, requires_grad=True)
        value = objective(point)
        return value.item(), torch.autograd.grad(value, point)[0].cpu().numpy()

    end = minimize(
        value_and_slope,
        start.cpu().numpy(),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints={"type": "eq", "fun": lambda x: x.sum() - 1, "jac": np.ones_like},
        options={"maxiter": _MOST_STEPS, "ftol": _TOLERANCE},
    ).x
    # The constraints hold only to the solver's tolerance.
    point = start.new_tensor(end).clamp(min=0)
    return point / point.sum()
