"""What a minibatch method is given, and what it must return.

Method files import torch for type checking only, so that a sweep can check their settings without it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor

# From the features that the head sees, (domains, images, width), and each domain's mean loss, to a number.
Penalty = Callable[["Tensor", "Tensor"], "Tensor"]


class BatchLoss(Protocol):
    """One step's batch, as a function of the flat trainable parameters."""

    def loss_and_gradient(self, point: Tensor, penalty: Penalty | None = None) -> tuple[Tensor, Tensor]:
        """The mean loss L, and the gradient of L + penalty. A penalty always sees the whole batch."""


@runtime_checkable
class Method(Protocol):
    def gradient(self, batch: BatchLoss, point: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's loss at the point, and the vector that the optimizer takes for its gradient."""
