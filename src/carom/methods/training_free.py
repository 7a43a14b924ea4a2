"""The base of the methods that take no steps, and give their one candidate at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

    from carom.methods.interface import Validation


class FinishedRun(NamedTuple):
    """A run to build on. `name` is its folder within output_dir, and `point` reads its `source_val` model."""

    name: str
    seconds: float
    point: Callable[[], Tensor]


class TrainingFree:
    """A method without steps. With `text_head`, its model is the class names' head on the bare backbone."""

    text_head = False

    @property
    def builds_on(self) -> Sequence[str]:
        """The methods whose finished runs it is given. If there are any, it needs two such runs."""
        return ()

    def solve(
        self, start: Tensor, runs: Sequence[FinishedRun], validate: Callable[[Tensor], Validation]
    ) -> tuple[Tensor, dict[str, Any]]:
        """The candidate, and what result.json says of it. The runs come best first, by source validation."""
        return start, {}
