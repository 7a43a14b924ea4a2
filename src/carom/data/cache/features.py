"""The feature store on disk: a folder for each frozen model, and a file for each view of each image."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from carom.data import decoding
from carom.data.cache.folder import Cache, file_bytes
from carom.errors import InputError
from carom.records.identity import digest

# Raise it when a view's pixels or a file's form change.
_VERSION = 1
_HOME, _ABOUT = "features", "about"
# The store leaves as much as it takes, up to this, to checkpoints and to others.
_LEAVE_FREE = 2 * 2**30


class FeatureStore:
    """Arrays of one `shape`, by name. `about` is all that they depend on besides the image and the view."""

    def __init__(self, cache: Cache, about: dict[str, Any], shape: Sequence[int], dtype: str) -> None:
        self._cache, self.shape, self.dtype = cache, tuple(shape), np.dtype(dtype)
        self._about = about | {"version": f"{_VERSION}-{decoding.VERSION}"}
        self.folder = cache.folder / _HOME / digest(self._about)
        self.item_bytes = prod(shape) * self.dtype.itemsize

    def __contains__(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def read(self, name: str) -> NDArray[Any] | None:
        """The array, or None if its file is gone or damaged."""
        if (content := self._cache.fetch(self._path(name))) is None:
            return None
        dtype = self.dtype if len(content) == self.item_bytes else np.float32
        return np.frombuffer(content, dtype).reshape(self.shape)

    def write(self, name: str, array: NDArray[Any]) -> None:
        """Stores an array, unless another job has just done so: every pass must read the same numbers.

        One that overflowed float16 may be float32.
        """
        if self.read(name) is None:
            self._keep(Path(self._path(name)), array.tobytes())

    def __len__(self) -> int:
        return sum(1 for _ in self.folder.glob("*/*"))

    def has_room(self, count: int) -> bool:
        needed = count * file_bytes(self.item_bytes)
        return needed + min(needed, _LEAVE_FREE) <= self._cache.free_bytes()

    def make_room(self, count: int) -> int:
        """Returns the bytes that so many more arrays take, and refuses if the disk cannot hold them."""
        needed, free = count * file_bytes(self.item_bytes), self._cache.free_bytes()
        if not self.has_room(count):
            raise InputError(
                f"The store needs {size_text(needed)} more and some room to spare, but the disk of "
                f"{self._cache.folder} has {size_text(free)} free. Use fewer views or tuning=head, free some "
                "with `carom cache clear`, or name another disk with cache_dir or CAROM_CACHE."
            )
        self._keep(self.folder / _ABOUT, json.dumps(self._about).encode())
        return needed

    def _keep(self, path: Path, content: bytes) -> None:
        try:
            self._cache.keep(path, content)
        except OSError as error:
            raise InputError(
                f"The store in {self._cache.folder} cannot be written ({error.strerror}). What it holds is "
                "kept. Make room, or name another folder with cache_dir or CAROM_CACHE."
            ) from error

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name[:2], name[2:])


class Stored(NamedTuple):
    """One model's folder in the store."""

    folder: Path
    about: dict[str, Any]
    views: int
    size: int


def list_stores(cache: Cache) -> list[Stored]:
    stores = []
    for folder in sorted(path for path in (cache.folder / _HOME).glob("*") if path.is_dir()):
        views = size = 0
        for path in folder.glob("*/*"):
            with suppress(FileNotFoundError):
                views, size = views + 1, size + file_bytes(path.stat().st_size - 4)
        stores.append(Stored(folder, json.loads(cache.fetch(folder / _ABOUT) or "{}"), views, size))
    return stores


def remove_store(store: Stored) -> None:
    """Deletes a model's folder. A job that is reading it computes what it needs again."""
    if store.folder.is_symlink():
        store.folder.unlink()
    else:
        shutil.rmtree(store.folder)


def size_text(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
