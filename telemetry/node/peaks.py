"""Memory peaks between samples: a sample every 30 s would miss the spike before an OOM kill."""

import asyncio
import time
from collections.abc import Awaitable, Callable

POLL_SECONDS = 1.0
# Polls are spaced out so that one kind of them takes at most this share of a core.
MAX_CORE_SHARE = 0.003
MAX_POLL_SECONDS = 15.0


class Peak:
    def __init__(self) -> None:
        self.recent: int | None = None
        self.overall: int | None = None

    def note(self, memory_bytes: int | None) -> None:
        if memory_bytes is not None:
            self.recent = max(self.recent or 0, memory_bytes)
            self.overall = max(self.overall or 0, memory_bytes)

    def take(self, memory_bytes: int | None, *, sampling: bool) -> int | None:
        """The most since the sampler last took it, the present figure included."""
        self.note(memory_bytes)
        recent = self.recent
        if sampling:
            self.recent = memory_bytes
        return recent


async def keep_polling(poll: Callable[[], Awaitable[float]]) -> None:
    """`poll` returns the CPU seconds that it took."""
    while True:
        await asyncio.sleep(min(max(POLL_SECONDS, await poll() / MAX_CORE_SHARE), MAX_POLL_SECONDS))


def timed(work: Callable[[], None]) -> float:
    before = time.thread_time()
    work()
    return time.thread_time() - before
