"""The scan cache: the digest of each readable file, by its place, size and times."""

import hashlib
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from carom.data import decoding
from carom.data.cache.folder import Cache

_RECORD = np.dtype([("signature", "<u8"), ("digest", "V16"), ("damaged", "?")])
# A killed scan loses no more than this.
_SAVE_EVERY_SECONDS = 10
_MOST_SEGMENTS = 32


def file_signature(place: str, stamp: str) -> int:
    text = f"{place}\0{stamp}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


class ScanCache:
    """One dataset's cached scan results, as a folder of segments.

    A process only adds its own, so jobs may scan side by side.
    """

    def __init__(self, cache: Cache, dataset: Path) -> None:
        self._cache = cache
        name = hashlib.sha256(os.fsencode(dataset.resolve())).hexdigest()[:16]
        self._folder = cache.folder / f"scans-{decoding.VERSION}" / name
        segments = list(self._folder.glob("*")) if os.path.isdir(self._folder) else []
        records = np.frombuffer(b"".join(cache.fetch(path) or b"" for path in segments), _RECORD)
        self._signatures, first = np.unique(records["signature"], return_index=True)
        self._records = records[first]
        if len(segments) > _MOST_SEGMENTS and self._write(self._records):
            for path in segments:
                with suppress(OSError):
                    path.unlink()
        self._new: list[tuple[int, bytes, bool]] = []
        self._saved = time.monotonic()

    def __enter__(self) -> "ScanCache":
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def look_up(self, signatures: list[int]) -> list[tuple[bytes, bool] | None]:
        """(digest, whether the file is damaged) for each that is known."""
        if not len(self._records):
            return [None] * len(signatures)
        places = np.searchsorted(self._signatures, np.array(signatures, np.uint64)) % len(self._records)
        records = zip(signatures, self._records[places].tolist(), strict=True)
        return [(digest, damaged) if found == asked else None for asked, (found, digest, damaged) in records]

    def add(self, signature: int, digest: bytes, damaged: bool) -> None:
        self._new.append((signature, digest, damaged))
        if time.monotonic() - self._saved > _SAVE_EVERY_SECONDS:
            self._save()

    def _save(self) -> None:
        if self._new:
            self._write(np.array(self._new, _RECORD))
        self._new, self._saved = [], time.monotonic()

    def _write(self, records: NDArray[np.void]) -> bool:
        return self._cache.offer(self._folder / uuid.uuid4().hex, records.tobytes())
