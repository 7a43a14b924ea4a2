"""Data modules: the batches that a stage trains on, and the splits that its candidates are scored on."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from carom.data.cache.pixels import PixelCache
from carom.data.loaders import Batch, FixedBatches, TrainingBatches
from carom.data.run_splits import RunSplits
from carom.data.splits import Draw, Indices, SplitDomain
from carom.engine.devices import Runtime
from carom.records.selection import RULES, Candidate, select

# The billiard reads its sample on every pass, so up to this many bytes of it stay in memory.
_MEMORY_BUDGET = 2 * 2**30


class DataModule(ABC):
    """What a stage needs of its data, whether that is a run's domains or one task.

    Candidates are scored on the `out_splits`, and each of the `rules` chooses one. A training batch holds
    equally many images of each of the `domains`, in turn.
    """

    runtime: Runtime
    domains: int
    rules: Sequence[str]
    out_splits: dict[str, FixedBatches]
    source_splits: dict[str, FixedBatches]
    held_out_in: dict[str, FixedBatches]
    scores_every_candidate = False

    @abstractmethod
    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        """Yields batches without end. A batch depends on its step alone."""

    @abstractmethod
    def select(self, rule: str, candidates: Sequence[Candidate]) -> int:
        """The position of the rule's choice."""


class DomainDataModule(DataModule):
    """A run's domains. `training_batches` and `sample` come from the sources; the target is only scored."""

    rules = RULES

    def __init__(
        self,
        splits: RunSplits,
        runtime: Runtime,
        image_size: int,
        batch_size: int,
        cache_bytes: float,
        scores_every_candidate: bool,
    ) -> None:
        self.splits, self.runtime, self.image_size = splits, runtime, image_size
        self.scores_every_candidate = scores_every_candidate
        parts = splits.partition
        self.domains = len(parts.sources)
        self._training = TrainingBatches(parts.sources, batch_size, image_size, splits.source.flip)
        self._pixels = PixelCache(splits.source.cache, image_size, splits.findings.scans, cache_bytes)
        self._batch_size = runtime.batcher.samples

        self.sample = self._fixed(splits.sampled, self._fits(sum(len(own) for _, own in splits.sampled)))
        self.out_splits = {part.domain.name: self._fixed([(part, out)]) for part, out in splits.selected_on}
        held_out = filter(None, (parts.target, parts.val))
        self.held_out_in = {part.domain.name: self._fixed([(part, part.in_split)]) for part in held_out}
        self.source_splits = {
            name: out for name, out in self.out_splits.items() if name not in self.held_out_in
        }
        # The images that are read most often get the cache's room first.
        passes = (self.sample, *self.out_splits.values(), *self.held_out_in.values())
        self._pixels.admit([part for batches in passes for part in batches.parts])

    def select(self, rule: str, candidates: Sequence[Candidate]) -> int:
        return select(rule, candidates, self.splits.test_domain, self.splits.val_domain)

    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        # The ranks take turns at making a whole batch, whose random draws cannot be divided.
        ranks = self.runtime.ranks
        batches = self._training.starting_at(first_step + ranks.rank, self.runtime.loading, ranks.size)
        with closing(batches):
            # The workers are forked now. Just after an exchange, gloo's thread may still hold a lock.
            own = itertools.chain([next(batches)], batches)
            for source in itertools.cycle(range(ranks.size)):
                batch: Any = ranks.broadcast(next(own) if source == ranks.rank else None, source)
                yield batch

    def target_sample(self, count: int | None, batch_size: int | None = None) -> FixedBatches:
        """The target's in split in random order, for analysis alone. With `batch_size`, none is kept."""
        target = self.splits.partition.target
        indices = target.random(Draw.ANALYSIS).permutation(target.in_split)[:count]
        keep = batch_size is None and self._fits(len(indices))
        size = batch_size or self._batch_size
        return FixedBatches([(target.domain, indices)], self._pixels, size, self.runtime.loading, keep)

    def _fits(self, images: int) -> bool:
        return images * 3 * self.image_size**2 <= _MEMORY_BUDGET

    def _fixed(self, parts: Sequence[tuple[SplitDomain, Indices]], keep: bool = False) -> FixedBatches:
        samples = [(part.domain, indices) for part, indices in parts]
        return FixedBatches(samples, self._pixels, self._batch_size, self.runtime.loading, keep)
