"""What a stage needs of its data, whether that is a run's domains or one task."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carom.billiard.geometry.indexed import IndexedObjective
from carom.config.settings import RunSettings
from carom.data.cache.pixels import PixelCache
from carom.data.findings import Findings
from carom.data.loaders import Batch, FixedBatches, TrainingBatches
from carom.data.scan import scan
from carom.data.splits import Draw, Indices, SplitDomain, partition
from carom.engine.devices import choose_loading
from carom.engine.micro_batches import MicroBatcher
from carom.engine.ranks import Ranks
from carom.engine.settings import JobSettings, Schedule
from carom.errors import InputError
from carom.records.folder import RunFolder
from carom.records.selection import RULES, Candidate, select


class DataModule(ABC):
    """Candidates are scored on the `out_splits`, and each of the `rules` chooses one.

    A training batch holds equally many images of each of its `domains`. `title` names the tuning.
    """

    folder: RunFolder
    schedule: Schedule
    title: str
    domains: int
    rules: Sequence[str]
    out_splits: dict[str, FixedBatches]
    source_splits: dict[str, FixedBatches]
    held_out_in: dict[str, FixedBatches]
    scores_every_candidate = False

    def __init__(self, settings: JobSettings, devices: list[torch.device], ranks: Ranks) -> None:
        self.settings = settings
        self.devices, self.device = devices, devices[ranks.rank]
        self.loading = choose_loading(settings.hardware, devices)
        self.ranks = ranks
        self.batcher = MicroBatcher(settings.hardware.micro_batch)

    @abstractmethod
    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        """Without end. A batch depends on its step alone."""

    @abstractmethod
    def select(self, rule: str, candidates: Sequence[Candidate]) -> int:
        """The position of the rule's choice."""


# The billiard reads its sample on every pass, so up to this many bytes of it stay in memory.
_MEMORY_BUDGET = 2 * 2**30


@dataclass(frozen=True)
class WeightedSample:
    """Batches of (images, (labels, weights)), whose weights give each domain the same say in the mean."""

    batches: FixedBatches
    weights: Tensor

    def __iter__(self) -> Iterator[tuple[Tensor, tuple[Tensor, Tensor]]]:
        weights = self.weights.split(self.batches.batch_size) if len(self.weights) else ()
        return ((images, (labels, w)) for (images, labels), w in zip(self.batches, weights, strict=True))

    def select(self, places: list[int]) -> Iterator[Tensor]:
        return self.batches.images_at(places)

    @staticmethod
    def loss(logits: Tensor, targets: tuple[Tensor, Tensor]) -> Tensor:
        labels, weights = targets
        return (F.cross_entropy(logits, labels, reduction="none") * weights).mean()

    @staticmethod
    def accuracy(logits: Tensor, targets: tuple[Tensor, Tensor]) -> Tensor:
        labels, weights = targets
        return ((logits.argmax(1) == labels) * weights.double()).mean()


class RunData(DataModule):
    """`training_batches` and `sample` are built from the sources alone; the target is only ever scored."""

    settings: RunSettings
    rules = RULES

    def __init__(self, settings: RunSettings, devices: list[torch.device], ranks: Ranks) -> None:
        super().__init__(settings, devices, ranks)
        self.folder, self.schedule = settings.folder, settings.schedule
        self.title = settings.tuner.name + (" warm-up" if settings.billiard else "")
        self.scores_every_candidate = settings.scores_every_candidate
        source, schedule = settings.source, settings.schedule
        self.catalog = source.catalog()
        whole = partition(
            self.catalog, settings.test_domain, settings.seed, schedule.max_images, settings.val_domain
        )
        self.findings = Findings(
            self.catalog, scan([(p.domain, p.used) for p in whole.domains], source.cache)
        )
        if self.findings.unreadable and not source.skip_unreadable:
            raise InputError(self.findings.refusal())
        self.partition = whole.without(
            {name: found.unreadable for name, found in self.findings.scans.items()}
        )

        self.domains = len(self.partition.sources)

        size = settings.arch.image_size
        self._pixels = PixelCache(source.cache, size, self.findings.scans, settings.cache_gb * 1e9)
        self._sampled = self.partition.fixed_sample(settings.sample_size) if settings.billiard else []
        counts = [len(indices) for _, indices in self._sampled]
        weights = [sum(counts) / (len(counts) * count) for count in counts for _ in range(count)]
        self.sample = WeightedSample(
            self._fixed(self._sampled, keep=self._fits(sum(counts))), torch.tensor(weights)
        )

        self._selected_on = [
            (part, part.choose(Draw.OUT_SUBSAMPLE, part.out_split, schedule.eval_images))
            for part in self.partition.domains
        ]
        self.out_splits = {part.domain.name: self._fixed([(part, out)]) for part, out in self._selected_on}
        held_out = filter(None, (self.partition.target, self.partition.val))
        self.held_out_in = {part.domain.name: self._fixed([(part, part.in_split)]) for part in held_out}
        self.source_splits = {
            name: out for name, out in self.out_splits.items() if name not in self.held_out_in
        }

    def plan_cache(self) -> None:
        """The images that are read most often get the cache's room first."""
        passes = (self.sample.batches, *self.out_splits.values(), *self.held_out_in.values())
        self._pixels.admit([part for batches in passes for part in batches.parts])

    def notes(self) -> list[str]:
        return [*self.catalog.notes, *self.findings.notes(self.settings.test_domain)]

    def select(self, rule: str, candidates: Sequence[Candidate]) -> int:
        return select(rule, candidates, self.settings.test_domain, self.settings.val_domain)

    def training_batches(self, first_step: int) -> Generator[Batch, None, None]:
        settings = self.settings
        batches = TrainingBatches(
            self.partition.sources,
            settings.schedule.batch_size,
            settings.arch.image_size,
            settings.source.flip,
        )
        # The ranks take turns at making a whole batch, whose random draws cannot be divided.
        rank, size = self.ranks.rank, self.ranks.size
        with closing(batches.starting_at(first_step + rank, self.loading, size)) as stream:
            # The workers are forked now. Just after an exchange, gloo's thread may still hold a lock.
            own = itertools.chain([next(stream)], stream)
            for turn in itertools.cycle(range(size)):
                batch: Any = self.ranks.broadcast(next(own) if turn == rank else None, by=turn)
                yield batch

    def objective(self, model: nn.Module) -> IndexedObjective:
        """ℓ, over this rank's share of the sample."""
        share = self.ranks.share(self.sample.batches.images)
        own = WeightedSample(self.sample.batches.part(share), self.sample.weights[share])
        targets = torch.tensor(self.sample.batches.labels), self.sample.weights
        return IndexedObjective(model, own.loss, own, targets, self.ranks, self.batcher)

    def target_sample(self, count: int | None, batch_size: int | None = None) -> FixedBatches:
        """For analysis alone: the target's in split, in random order. With `batch_size`, none is kept."""
        target = self.partition.target
        indices = target.random(Draw.ANALYSIS).permutation(target.in_split)[:count]
        keep = batch_size is None and self._fits(len(indices))
        size = batch_size or self.settings.hardware.micro_batch
        return FixedBatches([(target.domain, indices)], self._pixels, size, self.loading, keep)

    def summary(self) -> dict[str, Any]:
        sampled = {part.index: len(indices) for part, indices in self._sampled}
        differs = self.catalog.split_differs
        return {
            "fingerprint": self.catalog.fingerprint,
            "content": self.findings.content,
            "layout": self.catalog.layout,
            "domainbed_split": None if differs is None else not differs,
            "split_differs": list(differs or ()),
            "notes": self.notes(),
            "classes": list(self.catalog.classes),
            "domains": {
                part.domain.name: {
                    "images": len(part.domain),
                    "in": len(part.in_split),
                    "out": len(part.out_split),
                    "selected_on": len(out),
                    "fixed_sample": sampled.get(part.index, 0),
                    "skipped": self.findings.skipped(part.domain),
                }
                for part, out in self._selected_on
            },
        }

    def record(self) -> dict[str, Any]:
        """data.json: the summary, the drawn images by their positions in their domains, and the settings."""
        drawn = {
            name: {part.domain.name: indices.tolist() for part, indices in parts}
            for name, parts in (("selected_on", self._selected_on), ("fixed_sample", self._sampled))
        }
        return self.summary() | drawn | {"settings": self.settings.identity()}

    def _fits(self, images: int) -> bool:
        return images * 3 * self.settings.arch.image_size**2 <= _MEMORY_BUDGET

    def _fixed(self, parts: Sequence[tuple[SplitDomain, Indices]], keep: bool = False) -> FixedBatches:
        samples = [(part.domain, indices) for part, indices in parts]
        return FixedBatches(samples, self._pixels, self.settings.hardware.micro_batch, self.loading, keep)
