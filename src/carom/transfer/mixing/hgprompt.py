"""HGPrompt's weights: the mix of sources whose features score best, and whose gradients agree."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from carom.checks import NonNegativeFloat, check, check_choice
from carom.errors import InputError
from carom.transfer.mixing.alignment import alignment_term, as_variances
from carom.transfer.mixing.hscore import FORMS, as_numbers

Term = Callable[[Tensor], Tensor]

# H of a mixture is neither convex nor concave, so the search also starts from the best single sources.
_VERTEX_STARTS = 4
# A term that varies by less than this share of its size is rounding, which scaling would make a signal.
_FLAT = 1e-7
_MOST_STEPS = 100
# For an objective whose range is about 1.
_TOLERANCE = 1e-9


def mixture_weights(
    features: Any = None,
    labels: Any = None,
    variances: Any = None,
    *,
    balance: float = 1.0,
    h_score: str = "loo",
    alignment: str = "deviation",
) -> Tensor:
    """The α on the simplex that minimises −H(Σ αᵢFᵢ) + λ·L_align(α), in float64. `balance` is λ.

    `features` (M, n, d) are each source's on the target's samples, and `variances` (M, ...) those of its
    per-sample prompt gradients. Leave either out to drop its term. Each term is first divided by its range
    over the single sources and the uniform mix. If nothing tells the mixes apart, the result is uniform.
    """
    check("balance", balance, NonNegativeFloat)
    check_choice("h_score", h_score, FORMS)
    terms: list[tuple[float, Term]] = []
    rows: list[Tensor] = []
    if features is not None:
        stack = as_numbers("features", features).detach()
        if stack.ndim != 3 or not len(stack):
            raise InputError(
                f"features must have the shape (sources, samples, width), not {tuple(stack.shape)}."
            )
        rows.append(stack := stack.double())
        terms.append((-1.0, lambda alpha: FORMS[h_score](torch.tensordot(alpha, stack, 1), labels)))
    if variances is not None:
        rows.append(as_variances(variances).detach())
        terms.append((balance, alignment_term(rows[-1].to(rows[0].device), alignment)))
    if len({*map(len, rows)}) != 1:
        raise InputError("Give features, variances or both, for the same number of sources.")

    vertices = torch.eye(len(rows[0]), dtype=torch.float64, device=rows[0].device)
    centre, at_vertices, scaled = vertices.mean(0), torch.zeros_like(vertices[0]), []
    for factor, term in terms:
        values = torch.stack([term(point) for point in (*vertices, centre)])
        if (span := values.max() - values.min()) > _FLAT * values.abs().max():
            scaled.append((factor / span, term))
            at_vertices += factor / span * values[:-1]
    if not scaled:
        return centre
    starts = [centre, *vertices[at_vertices.argsort(stable=True)[:_VERTEX_STARTS]]]
    return minimise(
        lambda alpha: torch.stack([factor * term(alpha) for factor, term in scaled]).sum(), starts
    )


def minimise(objective: Callable[[Tensor], Tensor], starts: Iterable[Tensor]) -> Tensor:
    """Minimises over weights that are 0 or more and sum to 1, by SLSQP from each start.

    The result is never worse than a start, and ties go to the earliest.
    """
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
