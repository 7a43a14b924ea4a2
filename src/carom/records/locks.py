"""Locks between processes, which the system frees however their holder ends."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from carom.errors import InputError

log = logging.getLogger(__name__)


class Busy(InputError):
    """Another process holds the lock."""


@contextmanager
def locked(path: Path, *, waiting: str | None = None, refusal: str | None = None) -> Iterator[None]:
    """Holds the lock at `path`. If it is taken: raises `refusal` if given, or logs `waiting` and waits."""
    # filelock's fallback is a marker file, which outlives a killed job and locks its run for good.
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if refusal:
            raise Busy(refusal) from None
        if waiting:
            log.info(waiting)
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise InputError(
            f"The disk that holds {path.parent} has no file locks (flock), which keep two jobs out of one "
            "folder. Use a folder on another disk, or mount this one with locks, as with Lustre's -o flock."
        ) from error
    try:
        yield
    finally:
        lock.release()
