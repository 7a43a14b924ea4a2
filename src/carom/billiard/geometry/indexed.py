"""An objective whose samples can be run singly, and which remembers what the model made of each."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from carom.billiard.geometry.objective import LossFunction, Objective
from carom.engine.flat import measuring
from carom.engine.micro_batches import MicroBatcher, batch_size, moved
from carom.engine.ranks import Ranks


class Sample(Protocol):
    """Batches from which single samples can be had, as the wall search's forecast needs."""

    def __iter__(self) -> Iterator[Any]: ...

    def select(self, places: list[int]) -> Iterable[Any]:
        """Returns batches of the inputs of the samples at these ascending positions."""


class IndexedObjective(Objective):
    """An objective that keeps each sample's outputs, and can rerun chosen samples.

    The model must give one row of outputs a sample. `targets` are those of all ranks' samples, end to end.
    """

    batches: Sample

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFunction,
        share: Sample,
        targets: Any,
        ranks: Ranks,
        batcher: MicroBatcher,
    ) -> None:
        super().__init__(model, loss_fn, share, ranks, batcher)
        self.targets = targets
        self.size = batch_size(None, targets)
        self._share = ranks.share(self.size)
        self._latest: Tensor | None = None

    def latest_outputs(self) -> Tensor:
        """Every sample's outputs from the latest whole pass."""
        return self._joined([] if self._latest is None else [self._latest])

    @torch.no_grad()
    def outputs(self, point: Tensor, places: Tensor) -> Tensor:
        """Runs the model on the samples at these ascending positions, and returns their outputs."""
        self.passes.loss += len(places) / self.size
        first, batcher = self._share.start, self.batcher
        own = [place - first for place in places.tolist() if first <= place < self._share.stop]
        assert batcher is not None

        def run() -> list[Tensor]:
            batches = (moved(inputs, point.device) for inputs in self.batches.select(own))
            return [self.model(point, piece) for inputs in batches for piece in inputs.split(batcher.samples)]

        with measuring(self.model.model, self.model.device):
            return self._joined(batcher.fit(run))

    def _saw(self, outputs: Any, first: int) -> None:
        # In one tensor: small ones kept from each batch would pin the heap around its large ones.
        if first == 0:
            self._latest = outputs.new_empty(self._share.stop - self._share.start, outputs.shape[1])
        assert self._latest is not None
        self._latest[first : first + len(outputs)] = outputs.detach()

    def _joined(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(self.ranks.all_gather([part.cpu() for part in parts])).to(self.model.device)
