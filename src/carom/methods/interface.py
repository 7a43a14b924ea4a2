"""What a minibatch method is given, and what it must return."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class BatchLoss(Protocol):
    """One step's batch, as a function of the flat trainable parameters."""

    def loss_and_gradient(self, point: Tensor) -> tuple[Tensor, Tensor]: ...


class Method(Protocol):
    def gradient(self, batch: BatchLoss, point: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's loss at the point, and the vector that the optimizer takes for its gradient."""
