"""What a user sees while work goes on: progress bars with the time that remains, and warnings."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} {unit} [{elapsed}, {remaining} left{postfix}]"

log = logging.getLogger(__name__)
_silent = False


def silence() -> None:
    """Hides this process's bars and messages for good, since its run's main rank shows the same."""
    global _silent
    _silent = True
    logging.getLogger("carom").setLevel(logging.ERROR)


@contextmanager
def printing_the_log() -> Iterator[None]:
    """Prints carom's messages, for the commands that Hydra does not run."""
    logger, handler = logging.getLogger("carom"), logging.StreamHandler(sys.stdout)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def warnings_in_the_log() -> Iterator[None]:
    """Shows each Python warning as one line, without the source that raised it."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: log.warning(f"warning: {message}")
        yield


def byte_bar(description: str, total: int | None, done: int = 0) -> tqdm:
    interval = _interval()
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit="B",
        unit_scale=True,
        mininterval=interval,
        maxinterval=max(interval, 10.0),
        dynamic_ncols=True,
        disable=_silent,
    )


def progress_bar(description: str, unit: str, total: int, done: int = 0, brief: bool = False) -> tqdm:
    """A `brief` bar is a part of a longer task: it shows only if it takes a while, and then goes away."""
    interval = _interval()
    return tqdm(
        desc=description,
        unit=unit,
        total=total,
        initial=done,
        leave=not brief,
        delay=max(interval, 1.0) if brief else 0.0,
        mininterval=interval,
        maxinterval=max(interval, 10.0),
        miniters=1,
        smoothing=0.0,
        dynamic_ncols=True,
        disable=_silent,
        bar_format=_FORMAT,
    )


def _interval() -> float:
    # A log file keeps every redraw, so it gets few.
    return 0.2 if sys.stderr.isatty() else 20.0
