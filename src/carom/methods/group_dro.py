"""Group distributionally robust optimisation (Sagawa et al., 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from carom.checks import NonNegativeFloat
from carom.methods.interface import Batch, Method, Outputs, Task


@dataclass
class GroupDRO(Method):
    """Minimises Σ qₑ·Lₑ, after raising each source's weight qₑ by the factor exp(η·Lₑ) and normalising."""

    eta: NonNegativeFloat
    least_domains = 2

    def setup(self, model: nn.Module, task: Task) -> None:
        # As logarithms, so that a weight which underflows can still recover.
        self.log_weights = torch.zeros(task.domains, dtype=task.dtype, device=task.device)

    def loss(self, outputs: Outputs, batch: Batch, step: int) -> Tensor:
        return (self._raised(outputs).exp() * outputs.losses).sum()

    def after_step(self, point: Tensor, outputs: Outputs, step: int) -> None:
        self.log_weights = self._raised(outputs)

    def _raised(self, outputs: Outputs) -> Tensor:
        return (self.log_weights + self.eta * outputs.losses.detach()).log_softmax(0)
