"""Batches of uint8 images: augmented ones for tuning, and fixed ones for the objective and for scoring."""

import itertools
import multiprocessing
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from carom.data.cache.pixels import PixelCache
from carom.data.catalog import Domain
from carom.data.splits import Draw, Indices, SplitDomain
from carom.errors import InputError

Batch = tuple[Tensor, Tensor]


class Loading(NamedTuple):
    """How batches are loaded. `pinned` batches can be copied to a GPU while it works on the one before."""

    workers: int = 0
    pinned: bool = False


class TrainingBatches(Dataset[Batch | InputError]):
    """Augmented batches, each with `per_domain` images of every source's in split, as in DomainBed.

    A batch depends on the seed and the step alone. So all methods see the same batches, with any number of
    workers, and a resumed run needs no generator's state.
    """

    def __init__(self, sources: Sequence[SplitDomain], per_domain: int, image_size: int, flip: bool) -> None:
        self.sources = sources
        self.per_domain = per_domain
        self.augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(image_size, scale=(0.7, 1.0)),
                transforms.RandomHorizontalFlip(0.5 if flip else 0.0),
                transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
                transforms.RandomGrayscale(0.1),
            ]
        )

    def batch(self, number: int) -> Batch:
        images, labels = [], []
        for source in self.sources:
            random = source.random(Draw.TRAINING_BATCH, number)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(random.randint(2**31 - 1))
                for index in random.choice(source.in_split, self.per_domain).tolist():
                    images.append(self.augment(source.domain.open(index)))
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
    """Batches of the same images every time, squashed to a square.

    With `keep`, they stay in memory once read.
    """

    def __init__(
        self,
        parts: Sequence[tuple[Domain, Indices]],
        source: PixelCache,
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
        start, pixels, labels = number * self.batch_size, [], []
        for domain, indices in self.parts:
            for index in indices[max(start, 0) : max(start + self.batch_size, 0)].tolist():
                pixels.append(self.source.pixels(domain, index))
                labels.append(domain.labels[index])
            start -= len(indices)
        # In NumPy, since torch would start a pool of its own in each reading thread.
        return torch.from_numpy(np.stack(pixels).transpose(0, 3, 1, 2).copy()), torch.tensor(labels)

    def __iter__(self) -> Iterator[Batch]:
        if not self.keep:
            return self.starting_at(0)
        if self._kept is None:
            self._kept = list(self.starting_at(0))
        return iter(self._kept)

    def starting_at(self, first: int) -> Generator[Batch, None, None]:
        numbers = range(first, len(self))
        for images, labels in self._read_ahead(numbers) if self.loading.workers else map(self.batch, numbers):
            yield (images.pin_memory(), labels.pin_memory()) if self.loading.pinned else (images, labels)

    def _read_ahead(self, numbers: range) -> Iterator[Batch]:
        """Reads batches ahead, in threads.

        A process forked in mid-run can inherit a lock that gloo's thread holds, and hang.
        """
        ahead: deque[Future[Batch]] = deque()
        with ThreadPoolExecutor(self.loading.workers) as pool:
            for number in numbers:
                ahead.append(pool.submit(self.batch, number))
                if len(ahead) > self.loading.workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
