"""Batches of images or of their stored features: augmented ones for tuning, and fixed ones for the rest."""

import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import pil_to_tensor

from carom.data.augmentation import Augmentation
from carom.data.catalog import Domain
from carom.data.splits import Draw, Indices, SplitDomain
from carom.errors import InputError

Batch = tuple[Tensor, Tensor]
Sample = tuple[Domain, int]
T = TypeVar("T")
R = TypeVar("R")


class Source(Protocol):
    """Gives a model's inputs for some images, as evaluation sees them."""

    def inputs(self, samples: Sequence[Sample]) -> NDArray[Any]: ...


class Loading(NamedTuple):
    """How batches are loaded. `pinned` batches can be copied to a GPU while it works on the one before."""

    workers: int = 0
    pinned: bool = False


def training_draw(source: SplitDomain, count: int, step: int) -> tuple[int, list[int]]:
    """The seed of a step's augmentations, and its images, for one source."""
    random = source.random(Draw.TRAINING_BATCH, step)
    return random.randint(2**31 - 1), random.choice(source.in_split, count).tolist()


class TrainingBatches(Dataset[Batch | InputError]):
    """Augmented batches, each with `per_domain` images of every source's in split, as in DomainBed.

    A batch depends on the seed and the step alone. So all methods see the same batches, with any number of
    workers, and a resumed run needs no generator's state.
    """

    def __init__(self, sources: Sequence[SplitDomain], per_domain: int, image_size: int, flip: bool) -> None:
        self.sources = sources
        self.per_domain = per_domain
        self.image_size, self.flip = image_size, flip

    def batch(self, number: int) -> Batch:
        images, labels = [], []
        for source in self.sources:
            seed, indices = training_draw(source, self.per_domain, number)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                for index in indices:
                    image = source.domain.open(index)
                    images.append(Augmentation.drawn(image, self.flip).apply(image, self.image_size))
                    labels.append(source.domain.labels[index])
        return torch.stack([pil_to_tensor(image) for image in images]), torch.tensor(labels)

    def __getitem__(self, number: int) -> Batch | InputError:
        try:
            return self.batch(number)
        except InputError as error:
            # Raised in a worker, it would reach the user wrapped in that worker's traceback.
            return error

    def starting_at(self, step: int, loading: Loading, stride: int = 1) -> Generator[Batch, None, None]:
        """Yields batches without end, from a step on.

        Workers are processes, since the augmentation draws from torch's global generator.
        """
        numbers = itertools.count(step, stride)
        # The platform's own way to start them. Inside joblib's processes the default is one that cannot.
        start = multiprocessing.get_all_start_methods()[0] if loading.workers else None
        loader: DataLoader[Any] = DataLoader(
            self,
            batch_size=None,
            sampler=numbers,
            num_workers=loading.workers,
            pin_memory=loading.pinned,
            multiprocessing_context=start,
            # Its own, or it would move the caller's random numbers.
            generator=torch.Generator(),
        )
        for batch in loader:
            if isinstance(batch, InputError):
                raise batch
            yield batch[0], batch[1]


class FixedBatches:
    """Batches of the same images every time.

    With `keep`, they stay in memory once read.
    """

    def __init__(
        self,
        parts: Sequence[tuple[Domain, Indices]],
        source: Source,
        batch_size: int,
        loading: Loading,
        keep: bool = False,
    ) -> None:
        self.parts = parts
        self.source = source
        self.batch_size = batch_size
        self.loading = loading
        self.keep = keep
        self.images = sum(len(indices) for _, indices in parts)
        self._kept: list[Batch] | None = None

    def __len__(self) -> int:
        return -(-self.images // self.batch_size)

    @property
    def labels(self) -> list[int]:
        return [domain.labels[index] for domain, indices in self.parts for index in indices.tolist()]

    def part(self, which: slice) -> "FixedBatches":
        """The batches of a run of consecutive images."""
        if (which.start, which.stop) == (0, self.images):
            return self
        return self._only(range(which.start, which.stop), self.keep)

    def images_at(self, places: Sequence[int]) -> Iterator[Tensor]:
        """Batches of the images at these ascending positions."""
        if (kept := self._kept) is None:
            yield from (images for images, _ in self._only(places, keep=False))
            return
        for first in range(0, len(places), size := self.batch_size):
            yield torch.stack(
                [kept[place // size][0][place % size] for place in places[first : first + size]]
            )

    def _only(self, places: Sequence[int], keep: bool) -> "FixedBatches":
        parts, left = [], np.array(places, dtype=np.int64)
        for domain, indices in self.parts:
            parts.append((domain, indices[left[(left >= 0) & (left < len(indices))]]))
            left -= len(indices)
        return FixedBatches(parts, self.source, self.batch_size, self.loading, keep)

    def batch(self, number: int) -> Batch:
        start, samples = number * self.batch_size, list[Sample]()
        for domain, indices in self.parts:
            samples += [
                (domain, i) for i in indices[max(start, 0) : max(start + self.batch_size, 0)].tolist()
            ]
            start -= len(indices)
        # In NumPy, since torch would start a pool of its own in each reading thread.
        inputs = torch.from_numpy(self.source.inputs(samples))
        return inputs, torch.tensor([domain.labels[index] for domain, index in samples])

    def __iter__(self) -> Iterator[Batch]:
        if not self.keep:
            return self.starting_at(0)
        if self._kept is None:
            self._kept = list(self.starting_at(0))
        return iter(self._kept)

    def starting_at(self, first: int) -> Generator[Batch, None, None]:
        numbers, threads = range(first, len(self)), self.loading.workers
        for images, labels in (
            read_ahead(self.batch, numbers, threads) if threads else map(self.batch, numbers)
        ):
            yield (images.pin_memory(), labels.pin_memory()) if self.loading.pinned else (images, labels)


def read_ahead(read: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Maps a function over the items, a few ahead, in threads.

    A process forked in mid-run can inherit a lock that gloo's thread holds, and hang.
    """
    ahead: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            ahead.append(pool.submit(read, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
