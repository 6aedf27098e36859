"""Which cores a thread runs on. Only Linux lets a program choose."""

import os
import sys
from contextlib import suppress

# As the process was started.
USABLE = sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def keep_to_share(number: int, shares: int) -> None:
    """For this thread and those that it starts. They take turns anyway, and so keep one cache warm."""
    if shares <= len(USABLE):
        _use(USABLE[number::shares])


def use_all() -> None:
    _use(USABLE)


def _use(cores: list[int]) -> None:
    if sys.platform == "linux":
        # A container's cores can be changed while it runs.
        with suppress(OSError):
            os.sched_setaffinity(0, cores)
