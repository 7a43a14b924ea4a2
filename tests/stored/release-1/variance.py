"""A user's method as the first release documented one: a class with `gradient` alone."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variance:
    weight: float

    def gradient(self, batch, point):
        return batch.loss_and_gradient(point, lambda features, losses: self.weight * losses.var(correction=0))
