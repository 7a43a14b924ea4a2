"""The simple moving average of the weights (Arpit et al., 2022)."""

from dataclasses import dataclass

from torch import Tensor, nn

from carom.checks import Fraction
from carom.methods.interface import Method, Outputs, Task


@dataclass
class SMA(Method):
    """Takes ERM's steps, and offers the mean of their parameters from the share `start` of the run on."""

    start: Fraction

    def setup(self, model: nn.Module, task: Task) -> None:
        self.first_step = round(self.start * task.steps)
        self.mean: Tensor | None = None
        self.count = 0

    def after_step(self, point: Tensor, outputs: Outputs, step: int) -> None:
        if step + 1 >= self.first_step:
            self.count += 1
            # In float32, a late step's share would be lost to rounding.
            point = point.double()
            self.mean = point if self.mean is None else self.mean.lerp(point, 1 / self.count)

    def candidate(self, point: Tensor) -> Tensor:
        return point if self.mean is None else self.mean.to(point.dtype)
