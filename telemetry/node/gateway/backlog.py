"""Bounded queues of what waits to be sent, which count what they give up."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from time import time

# As many as an OpenTelemetry SDK queues. The total is what leaves each fewer when many are busy.
SPANS_EACH, SPANS_IN_ALL, SPAN_SECONDS = 2048, 16 * 2048, 600
BATCH = 512
GATHER_SECONDS = 0.2
RETRY_SECONDS = 1


@dataclass(slots=True)
class Queue[T]:
    # Each with the time at which it was added.
    items: deque[tuple[float, T]] = field(default_factory=deque)
    dropped: int = 0
    dropped_since: float = math.inf
    dropped_until: float = 0.0

    def drop_oldest(self) -> None:
        at, _ = self.items.popleft()
        self.dropped += 1
        self.dropped_since, self.dropped_until = min(self.dropped_since, at), max(self.dropped_until, at)

    def values(self) -> list[T]:
        return [item for _, item in self.items]


class Backlog[K: Hashable, T]:
    def __init__(
        self, each: int = SPANS_EACH, in_all: int = SPANS_IN_ALL, seconds: float = SPAN_SECONDS
    ) -> None:
        self.queues: dict[K, Queue[T]] = {}
        self._each, self._in_all, self._seconds = each, in_all, seconds
        self._new_queue = asyncio.Event()

    def _queue(self, key: K) -> Queue[T]:
        if key not in self.queues:
            self.queues[key] = Queue()
            self._new_queue.set()
        return self.queues[key]

    def add(self, key: K, item: T) -> None:
        queue = self._queue(key)
        queue.items.append((time(), item))
        self._trim(queue)

    def count_dropped(self, key: K, count: int) -> None:
        self._queue(key).dropped += count

    def _trim(self, queue: Queue[T]) -> None:
        while len(queue.items) > min(self._each, max(self._in_all // len(self.queues), 1)):
            queue.drop_oldest()

    def take(self, key: K) -> Queue[T]:
        """The oldest batch, with the count of what was dropped before it."""
        queue, too_old = self.queues.pop(key), time() - self._seconds
        while queue.items and queue.items[0][0] < too_old:
            queue.drop_oldest()
        if len(queue.items) > BATCH:
            self.queues[key] = Queue(queue.items)
            queue.items = deque(queue.items.popleft() for _ in range(BATCH))
        return queue

    def put_back(self, key: K, batch: Queue[T]) -> None:
        queue = self._queue(key)
        queue.items.extendleft(reversed(batch.items))
        queue.dropped += batch.dropped
        queue.dropped_since = min(queue.dropped_since, batch.dropped_since)
        queue.dropped_until = max(queue.dropped_until, batch.dropped_until)
        self._trim(queue)

    async def drain(self, send: Callable[[K], Awaitable[bool]]) -> None:
        """`send` takes a batch, and puts it back if it fails. A queue that is stuck holds up no other."""
        sending: set[K] = set()

        async def send_all(key: K) -> None:
            while queue := self.queues.get(key):
                if len(queue.items) < BATCH:
                    await asyncio.sleep(GATHER_SECONDS)
                if not await send(key):
                    await asyncio.sleep(RETRY_SECONDS)
            sending.discard(key)

        async with asyncio.TaskGroup() as tasks:
            while True:
                for key in self.queues.keys() - sending:
                    sending.add(key)
                    tasks.create_task(send_all(key))
                self._new_queue.clear()
                await self._new_queue.wait()

    async def flush(self, send: Callable[[K], Awaitable[bool]]) -> None:
        """A last try, once `drain` has ended."""
        for key in list(self.queues):
            while key in self.queues and await send(key):
                pass
