"""Data modules: the batches that a stage trains on, and the splits that its candidates are scored on."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from carom.data.cache.pixels import PixelCache
from carom.data.loaders import Batch, FixedBatches, Loading, Source, TrainingBatches, training_draw
from carom.data.resizing import Resize
from carom.data.run_splits import RunSplits
from carom.data.splits import Draw, Indices, SplitDomain
from carom.engine.devices import Runtime
from carom.engine.frozen import FrozenWork
from carom.records.selection import Candidate, rules_of, select

# The billiard reads its sample on every pass, so up to this many bytes of it stay in memory.
_PIXELS_KEPT = 2 * 2**30
# Stored work needs no decoding. Only small features take longer to read than to use.
_FEATURES_KEPT = 64 * 2**20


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
    """A run's domains. `training_batches` and `sample` come from the sources; the target is only scored.

    Fixed batches are read from `source`, and a sample of up to `most_kept` images stays in memory.
    """

    def __init__(
        self,
        splits: RunSplits,
        runtime: Runtime,
        scores_every_candidate: bool,
        source: Source,
        loading: Loading,
        most_kept: int,
    ) -> None:
        self.splits, self.runtime, self.scores_every_candidate = splits, runtime, scores_every_candidate
        self._source, self._loading, self._most_kept = source, loading, most_kept
        self._batch_size = runtime.batcher.samples
        parts = splits.partition
        self.domains, self.rules = len(parts.sources), rules_of(splits.test_domain)

        self.sample = self._fixed(splits.sampled, sum(len(own) for _, own in splits.sampled) <= most_kept)
        self.out_splits = {part.domain.name: self._fixed([(part, out)]) for part, out in splits.selected_on}
        self.held_out_in = {part.domain.name: self._fixed([(part, part.in_split)]) for part in parts.held_out}
        self.source_splits = {
            name: out for name, out in self.out_splits.items() if name not in self.held_out_in
        }

    def select(self, rule: str, candidates: Sequence[Candidate]) -> int:
        return select(rule, candidates, self.splits.test_domain, self.splits.val_domain)

    def target_sample(self, count: int | None, batch_size: int | None = None) -> FixedBatches:
        """The target's in split in random order, for analysis alone. With `batch_size`, none is kept."""
        target = self.splits.partition.target
        assert target is not None
        indices = target.random(Draw.ANALYSIS).permutation(target.in_split)[:count]
        keep = batch_size is None and len(indices) <= self._most_kept
        size = batch_size or self._batch_size
        return FixedBatches([(target.domain, indices)], self._source, size, self._loading, keep)

    def _fixed(self, parts: Sequence[tuple[SplitDomain, Indices]], keep: bool = False) -> FixedBatches:
        samples = [(part.domain, indices) for part, indices in parts]
        return FixedBatches(samples, self._source, self._batch_size, self._loading, keep)


class PixelDataModule(DomainDataModule):
    """Gives the model images, freshly augmented at every step."""

    def __init__(
        self,
        splits: RunSplits,
        runtime: Runtime,
        scores_every_candidate: bool,
        resize: Resize,
        batch_size: int,
        cache_bytes: float,
    ) -> None:
        pixels = PixelCache(splits.source.cache, resize, splits.findings.scans, cache_bytes)
        most_kept = _PIXELS_KEPT // (3 * resize.size**2)
        super().__init__(splits, runtime, scores_every_candidate, pixels, runtime.loading, most_kept)
        self._training = TrainingBatches(
            splits.partition.sources, batch_size, resize.size, splits.source.flip
        )
        # The images that are read most often get the cache's room first.
        passes = (self.sample, *self.out_splits.values(), *self.held_out_in.values())
        pixels.admit([part for batches in passes for part in batches.parts])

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


class StoredDataModule(DomainDataModule):
    """Gives the model its frozen part's stored work. A step takes one of each image's `views`.

    Its images are those that a run on pixels draws.
    """

    def __init__(
        self,
        splits: RunSplits,
        runtime: Runtime,
        scores_every_candidate: bool,
        work: FrozenWork,
        batch_size: int,
        views: int,
    ) -> None:
        most_kept = _FEATURES_KEPT // work.store.item_bytes
        super().__init__(splits, runtime, scores_every_candidate, work, work.loading, most_kept)
        self._work, self._per_domain, self._views = work, batch_size, views

    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        for step in itertools.count(first_step):
            samples, numbers = [], []
            for source in self.splits.partition.sources:
                seed, indices = training_draw(source, self._per_domain, step)
                samples += [(source.domain, index) for index in indices]
                numbers += np.random.RandomState(seed).randint(self._views, size=len(indices)).tolist()
            labels = torch.tensor([domain.labels[index] for domain, index in samples])
            yield torch.from_numpy(self._work.inputs(samples, numbers)), labels
