"""One run's data: what it trains on, what defines its table, and what it is scored on."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.data.batches import Batch, FixedBatches, TrainingBatches
from carom.data.partition import Draw, SplitDomain, partition
from carom.data.splits import Indices
from carom.training.settings import RunSettings

# Decoded images that are read again and again stay in memory, up to this many bytes in all.
_MEMORY_BUDGET = 2 * 2**30


@dataclass(frozen=True)
class WeightedSample:
    """Batches of (images, (labels, weights)), whose weights give each domain the same say in the mean."""

    batches: FixedBatches
    weights: Tensor

    def __iter__(self) -> Iterator[tuple[Tensor, tuple[Tensor, Tensor]]]:
        weights = self.weights.split(self.batches.batch_size)
        return ((images, (labels, w)) for (images, labels), w in zip(self.batches, weights, strict=True))

    @staticmethod
    def loss(logits: Tensor, targets: tuple[Tensor, Tensor]) -> Tensor:
        labels, weights = targets
        return (F.cross_entropy(logits, labels, reduction="none") * weights).mean()


class RunData:
    """`training_batches` and `sample` are built from the sources alone; the target is only ever scored."""

    def __init__(self, settings: RunSettings, workers: int) -> None:
        self.settings = settings
        self.workers = workers
        self.catalog = settings.source.catalog()
        schedule = settings.schedule
        self.partition = partition(self.catalog, settings.test_domain, settings.seed, schedule.max_images)
        self._spare_bytes = _MEMORY_BUDGET

        self._sampled = self.partition.fixed_sample(settings.sample_size) if settings.billiard else []
        counts = [len(indices) for _, indices in self._sampled]
        weights = [sum(counts) / (len(counts) * count) for count in counts for _ in range(count)]
        self.sample = WeightedSample(self._fixed(self._sampled), torch.tensor(weights))

        self._selected_on = [
            (part, part.choose(Draw.OUT_SUBSAMPLE, part.out_split, schedule.eval_images))
            for part in self.partition.domains
        ]
        self.out_splits = {part.domain.name: self._fixed([(part, out)]) for part, out in self._selected_on}
        self.target_in = self._fixed([(self.partition.target, self.partition.target.in_split)])

    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        settings = self.settings
        batches = TrainingBatches(
            self.partition.sources,
            settings.schedule.batch_size,
            settings.arch.image_size,
            settings.source.flip,
        )
        return batches.starting_at(first_step, self.workers)

    def summary(self) -> dict[str, Any]:
        sampled = {part.index: len(indices) for part, indices in self._sampled}
        return {
            "fingerprint": self.catalog.fingerprint,
            "classes": list(self.catalog.classes),
            "domains": {
                part.domain.name: {
                    "images": len(part.domain),
                    "in": len(part.in_split),
                    "out": len(part.out_split),
                    "selected_on": len(out),
                    "fixed_sample": sampled.get(part.index, 0),
                }
                for part, out in self._selected_on
            },
        }

    def subsamples(self) -> dict[str, dict[str, list[int]]]:
        """The drawn images, by their positions in their domains."""
        return {
            name: {part.domain.name: indices.tolist() for part, indices in drawn}
            for name, drawn in (("selected_on", self._selected_on), ("fixed_sample", self._sampled))
        }

    def _fixed(self, parts: Sequence[tuple[SplitDomain, Indices]]) -> FixedBatches:
        samples = [(part.domain, index) for part, indices in parts for index in indices.tolist()]
        image_size = self.settings.arch.image_size
        size = len(samples) * 3 * image_size**2
        keep = size <= self._spare_bytes
        self._spare_bytes -= size * keep
        return FixedBatches(samples, image_size, self.settings.hardware.micro_batch, self.workers, keep)
