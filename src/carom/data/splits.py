"""DomainBed's in and out splits, their partition into sources and target, and the seeded draws from them."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from carom.checks import NonNegativeInt, check
from carom.data.catalog import Catalog, Domain
from carom.errors import InputError

Indices = NDArray[np.int64]


def domainbed_split(n: int, seed: int, domain_index: int) -> tuple[Indices, Indices]:
    """(in_indices, out_indices) of a domain's n images, as DomainBed draws them for a trial seed.

    The out split is a fifth, rounded down. `domain_index` is the domain's place in the sorted order of
    DomainBed's folder names.
    """
    for name, value in (("n", n), ("seed", seed), ("domain_index", domain_index)):
        check(name, value, NonNegativeInt)
    digest = hashlib.md5(f"({int(seed)}, {int(domain_index)})".encode(), usedforsecurity=False).hexdigest()
    order = np.random.RandomState(int(digest, 16) % 2**31).permutation(n).astype(np.int64)
    return order[n // 5 :], order[: n // 5]


class Draw(IntEnum):
    """The random choices about a domain. Each has its own stream, so that none can disturb another."""

    OUT_SUBSAMPLE = 0
    FIXED_SAMPLE = 1
    TRAINING_BATCH = 2
    ANALYSIS = 3
    TASK_SPLIT = 4


@dataclass(frozen=True)
class SplitDomain:
    """A domain with its in and out splits."""

    domain: Domain
    index: int
    seed: int
    in_split: Indices
    out_split: Indices

    def random(self, draw: Draw, step: int = 0) -> np.random.RandomState:
        """The generator for one kind of draw at one step.

        It is NumPy's legacy one, whose streams alone are promised to outlast its versions.
        """
        return np.random.RandomState([self.seed, self.index, draw, step])

    def choose(self, draw: Draw, indices: Indices, count: int | None) -> Indices:
        return np.sort(self.random(draw).permutation(indices)[:count])

    @property
    def used(self) -> Indices:
        return np.sort(np.concatenate([self.in_split, self.out_split]))

    def without(self, indices: Collection[int]) -> "SplitDomain":
        in_split, out_split = (
            split[~np.isin(split, list(indices))] for split in (self.in_split, self.out_split)
        )
        if not len(in_split) or not len(out_split):
            side = "out" if len(in_split) else "in"
            raise InputError(
                f"No image in the {side} split of {self.domain.name!r} can be read. Replace them."
            )
        return replace(self, in_split=in_split, out_split=out_split)


@dataclass(frozen=True)
class Partition:
    """A run's domains: its sources, its target if it has one, and perhaps `val`, a second held-out domain.

    Nothing drawn from a source depends on the target or on `val`.
    """

    sources: tuple[SplitDomain, ...]
    target: SplitDomain | None
    val: SplitDomain | None = None

    @property
    def held_out(self) -> list[SplitDomain]:
        return [part for part in (self.target, self.val) if part is not None]

    @property
    def domains(self) -> list[SplitDomain]:
        return sorted((*self.sources, *self.held_out), key=lambda part: part.index)

    def without(self, skipped: Mapping[str, Collection[int]]) -> "Partition":
        """Drops images after the split, so that no other image changes sides."""

        def cut(part: SplitDomain) -> SplitDomain:
            return part.without(skipped[part.domain.name])

        return Partition(
            tuple(map(cut, self.sources)), *(part and cut(part) for part in (self.target, self.val))
        )

    def fixed_sample(self, size: int) -> list[tuple[SplitDomain, Indices]]:
        """The images behind ℓ: equal shares of the sources' in splits, as far as each can fill its share."""
        share, extra = divmod(size, len(self.sources))
        return [
            (source, source.choose(Draw.FIXED_SAMPLE, source.in_split, max(1, share + (place < extra))))
            for place, source in enumerate(self.sources)
        ]


def partition(
    catalog: Catalog,
    test_domain: str | None,
    seed: int,
    max_images: int | None,
    val_domain: str | None = None,
) -> Partition:
    """DomainBed's splits, each cut to `max_images` afterwards so that no image changes sides."""
    parts = {}
    for index, domain in enumerate(catalog.domains):
        in_split, out_split = domainbed_split(len(domain), seed, index)
        parts[domain.name] = SplitDomain(domain, index, seed, in_split[:max_images], out_split[:max_images])
    target, val = (None if name is None else parts.pop(name) for name in (test_domain, val_domain))
    return Partition(tuple(parts.values()), target, val)
