"""Images as the fixed passes see them, decoded and squashed once and then read from the cache."""

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from carom.data import decoding
from carom.data.cache.folder import Cache
from carom.data.catalog import Domain
from carom.data.scan import Scan, content_digest
from carom.data.splits import Indices

# The cache leaves this much of its disk to checkpoints and to others.
_LEAVE_FREE = 2 * 2**30
_BLOCK = 4096

log = logging.getLogger(__name__)


def squash(image: Image, size: int) -> NDArray[np.uint8]:
    """Resizes an image to (size, size, 3), as DomainBed does for evaluation."""
    return np.asarray(image.resize((size, size), Resampling.BILINEAR))


class PixelCache:
    """A cache of resized images on disk.

    Each file is named by its image's content, so every seed, sweep and copy of a dataset shares it.
    """

    def __init__(self, cache: Cache, image_size: int, scans: Mapping[str, Scan], limit_bytes: float) -> None:
        self.image_size = image_size
        self._cache = cache
        self._scans = scans
        self._folder = cache.folder / "pixels" / f"{image_size}-bilinear-{decoding.VERSION}"
        self._admitted = {name: np.zeros(len(found.digests), bool) for name, found in scans.items()}
        self._limit = limit_bytes

    def admit(self, parts: Sequence[tuple[Domain, Indices]]) -> None:
        """Chooses the images to store, the earliest first, since workers could not share a budget."""
        parts = [(domain, indices) for domain, indices in parts if domain.files]
        if not parts or not self._limit:
            return
        free_bytes = min(self._limit - self._bytes_held(), self._bytes_free() - _LEAVE_FREE)
        spare, refused = max(0, int(free_bytes // _file_bytes(self.image_size))), 0
        for domain, indices in parts:
            for index in indices.tolist():
                # One that is there is admitted too, in case it proves damaged.
                held = os.path.exists(self._path(self._scans[domain.name].digests[index].tobytes()))
                self._admitted[domain.name][index] = held or spare > 0
                if held:
                    continue
                if spare > 0:
                    spare -= 1
                else:
                    refused += 1
        if refused:
            log.warning(
                f"The cache has no room for {refused:,} images, which are decoded anew for each pass. Raise "
                f"cache_gb, or delete {self._folder.parent}."
            )

    def pixels(self, domain: Domain, index: int) -> NDArray[np.uint8]:
        size = self.image_size
        if domain.files is None or not self._admitted[domain.name][index]:
            return squash(domain.open(index), size)
        if stored := self._cache.fetch(self._path(self._scans[domain.name].digests[index].tobytes())):
            return np.frombuffer(stored, np.uint8).reshape(size, size, 3)
        data, image = domain.files.load(index)
        pixels = squash(image, size)
        # Under the digest of what was read now, in case the file has changed since the scan.
        self._cache.offer(self._path(content_digest(data)), pixels.tobytes())
        return pixels

    def _path(self, digest: bytes) -> Path:
        return self._folder / f"{digest[:1].hex()}/{digest[1:].hex()}"

    def _bytes_held(self) -> int:
        """A folder's name gives the size of all its files, which spares a stat for each."""
        return sum(
            _file_bytes(int(folder.name.partition("-")[0])) * sum(len(files) for *_, files in os.walk(folder))
            for folder in self._folder.parent.glob("[0-9]*-bilinear-*")
        )

    def _bytes_free(self) -> int:
        existing = next(path for path in self._folder.absolute().parents if os.path.exists(path))
        return shutil.disk_usage(existing).free


def _file_bytes(image_size: int) -> int:
    return -(-(3 * image_size**2 + 4) // _BLOCK) * _BLOCK
