"""Domain-adversarial training between the source domains (Ganin et al., 2016)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carom.checks import Fraction, NonNegativeFloat, PositiveInt
from carom.methods.interface import Batch, Method, Outputs, Task


@dataclass
class DANN(Method):
    """Alternates two steps: the model's on L − weight·D, and a discriminator's on D, its loss at telling
    the sources apart by their features."""

    weight: NonNegativeFloat
    width: PositiveInt
    beta1: Fraction
    beta2: Fraction
    least_domains = 2

    def setup(self, model: nn.Module, task: Task) -> nn.Module:
        task.optimizer.param_groups[0]["betas"] = (self.beta1, self.beta2)
        self.discriminator = nn.Sequential(
            nn.Linear(task.features, self.width),
            nn.ReLU(),
            nn.Linear(self.width, self.width),
            nn.ReLU(),
            nn.Linear(self.width, task.domains),
        )
        return self.discriminator

    def loss(self, outputs: Outputs, batch: Batch, step: int) -> Tensor:
        # Parameters that a loss does not reach take no step, so each side has an Adam to itself.
        if step % 2:
            return _domain_loss(self.discriminator(outputs.features.detach()))
        frozen = self.discriminator.state_dict()
        guesses = torch.func.functional_call(self.discriminator, frozen, outputs.features)
        return outputs.losses.mean() - self.weight * _domain_loss(guesses)

    @torch.no_grad()
    def after_step(self, point: Tensor, outputs: Outputs, step: int) -> dict[str, Tensor]:
        return {"discriminator_loss": _domain_loss(self.discriminator(outputs.features))}


def _domain_loss(guesses: Tensor) -> Tensor:
    domains, images, _ = guesses.shape
    truth = torch.arange(domains, device=guesses.device).repeat_interleave(images)
    return F.cross_entropy(guesses.flatten(0, 1), truth)
