"""How many threads or workers may read images."""

import os


def usable_cores() -> int:
    """A scheduler may allow fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
