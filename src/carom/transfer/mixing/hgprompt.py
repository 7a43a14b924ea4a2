"""HGPrompt's weights: the mix of sources whose features score best, and whose gradients agree."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from carom.checks import NonNegativeFloat, check, check_choice
from carom.errors import InputError
from carom.transfer.mixing.alignment import alignment_term, as_variances
from carom.transfer.mixing.hscore import FORMS, as_numbers
from carom.transfer.mixing.simplex import minimise

Term = Callable[[Tensor], Tensor]

# H of a mixture is neither convex nor concave, so the search also starts from the best single sources.
_VERTEX_STARTS = 4
# A term that varies by less than this share of its size is rounding, which scaling would make a signal.
_FLAT = 1e-7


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
