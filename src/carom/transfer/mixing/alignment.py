"""L_align: how far the sources' gradient variances are from each other, once they are mixed."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from carom.checks import check_choice
from carom.errors import InputError
from carom.transfer.mixing.hscore import as_numbers
from carom.transfer.mixing.settings import ALIGNMENTS


def alignment_loss(weights: Any, variances: Any, form: str = "deviation") -> Tensor:
    """L_align = meanᵢ ‖uᵢ − mean(u)‖², for weights (M,) and each source's gradient variances (M, ...).

    In a mix, source i receives αᵢ times the gradient. So uᵢ is αᵢ√vᵢ, or its square if `form` is "variance".
    """
    alpha, given = as_numbers("weights", weights), as_variances(variances)
    if alpha.shape != given.shape[:1]:
        raise InputError(
            f"weights must have the shape ({len(given)},), one a source, not {tuple(alpha.shape)}."
        )
    return alignment_term(given, form)(alpha.to(given))


def alignment_term(variances: Tensor, form: str) -> Callable[[Tensor], Tensor]:
    """L_align as a function of α. It keeps only the M × M inner products, so a call costs nothing."""
    check_choice("alignment", form, ALIGNMENTS)
    rows, power = (variances, 2) if form == "variance" else (variances.sqrt(), 1)
    products = rows @ rows.T

    def loss(alpha: Tensor) -> Tensor:
        scale = alpha**power
        return (scale.square() * products.diagonal()).mean() - scale @ products @ scale / len(scale) ** 2

    return loss


def as_variances(variances: Any) -> Tensor:
    given = as_numbers("variances", variances)
    if given.ndim < 2 or given.numel() == 0 or (given < 0).any():
        raise InputError("variances must have a row for each source, with no number below 0.")
    return given.double().flatten(1)
