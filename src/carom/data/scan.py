"""Scanning a dataset: each image is decoded once, to find the unreadable ones and to hash the others."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from carom.data.cache.folder import Cache
from carom.data.cache.scans import ScanCache, file_signature
from carom.data.catalog import Domain
from carom.data.decoding import Unreadable, decode_intact, salvage
from carom.data.splits import Indices
from carom.data.store import Files
from carom.progress import progress_bar

_CHUNK = 256
_THREADS = 8


def content_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


@dataclass
class Scan:
    """One domain's findings, by sample. A digest is zero if the image is unreadable or was not asked for."""

    digests: NDArray[np.void]
    unreadable: dict[int, str] = field(default_factory=dict)
    damaged: list[int] = field(default_factory=list)

    @property
    def readable(self) -> Indices:
        return np.flatnonzero(self.digests != np.zeros((), "V16"))


def scan(parts: Sequence[tuple[Domain, Indices]], cache: Cache) -> dict[str, Scan]:
    """Checks and hashes the given images of each domain.

    A file that was readable and has not changed costs one stat. The others are tried every time.
    """
    scans = {domain.name: Scan(np.zeros(len(domain), "V16")) for domain, _ in parts}
    stored = [(domain.files, indices, scans[domain.name]) for domain, indices in parts if domain.files]
    if not stored:
        return scans
    store = stored[0][0].store
    store.prepare()
    cache.sweep_drafts()
    pool = ThreadPoolExecutor(min(_THREADS, usable_cores()))
    bar = progress_bar("checking images", "images", sum(len(indices) for _, indices, _ in stored), brief=True)
    try:
        with ScanCache(cache, store.base) as scan_cache, bar:
            for files, indices, findings in stored:
                for start in range(0, len(indices), _CHUNK):
                    chunk = indices[start : start + _CHUNK].tolist()
                    _scan_chunk(files, chunk, findings, scan_cache, pool)
                    bar.update(len(chunk))
                findings.damaged.sort()
    finally:
        pool.shutdown(cancel_futures=True)
    return scans


def _scan_chunk(
    files: Files, chunk: list[int], findings: Scan, scan_cache: ScanCache, pool: ThreadPoolExecutor
) -> None:
    signatures = {}
    for index in chunk:
        try:
            place = files.places[index]
            signatures[index] = file_signature(place, files.store.stamp(place))
        except Unreadable as error:
            findings.unreadable[index] = str(error)
    verdicts = dict(zip(signatures, scan_cache.look_up(list(signatures.values())), strict=True))
    new = [index for index, verdict in verdicts.items() if verdict is None]
    # All threads are done before any file is salvaged, which switches Pillow's checks off for the process.
    for index, digest in zip(new, list(pool.map(partial(_digest_if_intact, files), new)), strict=True):
        try:
            verdicts[index] = verdict = (
                (digest, False) if digest else (_digest_if_salvaged(files, index), True)
            )
            scan_cache.add(signatures[index], *verdict)
        except Unreadable as error:
            findings.unreadable[index] = str(error)
    for index, known in verdicts.items():
        if known:
            findings.digests[index], damaged = known
            if damaged:
                findings.damaged.append(index)


def _digest_if_intact(files: Files, index: int) -> bytes | None:
    try:
        decode_intact(data := files.store.read(files.places[index]), draft=True)
    except Unreadable:
        return None
    return content_digest(data)


def _digest_if_salvaged(files: Files, index: int) -> bytes:
    salvage(data := files.store.read(files.places[index]))
    return content_digest(data)


def usable_cores() -> int:
    """The number of cores that this process may use, which a scheduler may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
