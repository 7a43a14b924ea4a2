"""Stopping at once on Ctrl-C or a scheduler's SIGTERM, with an exit status that says so."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Stopped(BaseException):
    """Neither an Exception, after which Hydra starts the next job, nor one that Lightning makes its own."""

    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Any moment is safe, because files are replaced whole and checkpoints are written only between steps."""
    process = os.getpid()

    def stop(number: int, _frame: object) -> None:
        # A forked data worker inherits this handler, and leaves quietly only on a KeyboardInterrupt.
        raise Stopped(number) if os.getpid() == process else KeyboardInterrupt

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
