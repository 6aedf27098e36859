"""Follows logs. A follower holds a cursor and no queue, so one that stops reading costs nothing more.

Each web process listens once on the channel layer, and only to learn that a log has grown. Followers that
stand at the same place with the same filter then share one read.
"""

import asyncio
import contextvars
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

import numpy as np
from django.db import InterfaceError, OperationalError

from core import live
from core.errors import NotFound, Unavailable
from core.models import Key
from logs import followers, scan, schema, wakeups
from logs.cursors import Cursor
from logs.filters import LogFilter
from logs.models import Log
from logs.query import Reading
from logs.rendering import Chunk

logger = logging.getLogger(__name__)

# How often leases are renewed, and a lost wake-up or revocation is made up for.
CHECK_SECONDS = 3
# Proxies close a connection that is silent for long.
KEEP_ALIVE_SECONDS = 20
# The most that a follower is handed at a time.
STEP_LINES = 5000
STEP_BYTES = 2**20


@dataclass(frozen=True)
class Step:
    data: bytes
    lines: int
    cursor: Cursor
    # The log's last sequence number, if this reached it.
    head: int | None


@dataclass(eq=False)
class Follower:
    cursor: Cursor
    wanted: LogFilter
    as_events: bool
    place: followers.Place
    key_id: UUID | None
    # The most lines that it is still to be given.
    limit: int
    # The log's last sequence number, as far as is known.
    head: int = 0
    ended: bool = False
    woken: asyncio.Event = field(default_factory=asyncio.Event)

    def wake(self, head: int | None) -> None:
        """None ends it."""
        if head is None or head > self.head:
            self.ended, self.head = self.ended or head is None, head or self.head
            self.woken.set()


def read_step(cursor: Cursor, wanted: LogFilter, as_events: bool, limit: int) -> Step:
    reading = Reading(cursor.log, wanted)
    render = Chunk.events if as_events else Chunk.ndjson
    data, lines = b"", 0
    for whole in reading.after(cursor, limit):
        fitting = int(np.searchsorted(np.cumsum(schema.line_sizes(whole.lines)), STEP_BYTES)) + 1
        chunk = Chunk(whole.lines.slice(0, fitting), whole.prefix)
        data, lines = data + render(chunk), lines + len(chunk.lines)
        if lines >= limit or len(data) >= STEP_BYTES or fitting < len(whole.lines):
            floor, ceiling = (
                (cursor.floor, cursor.ceiling)
                if chunk.prefix == cursor.prefix
                else (cursor.ceiling, reading.head)
            )
            return Step(data, lines, Cursor(cursor.log, floor, ceiling, scan.position(chunk.lines, -1)), None)
    return Step(data, lines, reading.end, reading.head)


class _Hub:
    """All the followers on one event loop."""

    def __init__(self) -> None:
        self.by_log: dict[int, set[Follower]] = defaultdict(set)
        self.reads: dict[Any, asyncio.Future[Step]] = {}
        self.tasks: list[asyncio.Task[None]] = []
        self.listening = asyncio.Event()

    def add(self, follower: Follower) -> None:
        self.by_log[follower.cursor.log].add(follower)
        # These outlive the request that starts them, so they must not inherit its context.
        self.tasks = self.tasks or [
            asyncio.create_task(work, context=contextvars.Context())
            for work in (self._listen(), self._check())
        ]

    def remove(self, follower: Follower) -> None:
        self.by_log[follower.cursor.log].discard(follower)
        if not self.by_log[follower.cursor.log]:
            del self.by_log[follower.cursor.log]
        if not self.by_log:
            for task in self.tasks:
                task.cancel()
            self.tasks, self.listening = [], asyncio.Event()

    async def read(self, follower: Follower) -> Step:
        asked = (follower.cursor, follower.wanted, follower.as_events, min(follower.limit, STEP_LINES))
        if asked not in self.reads:
            self.reads[asked] = asyncio.create_task(
                live.in_database(read_step, *asked), context=contextvars.Context()
            )
            self.reads[asked].add_done_callback(lambda _: self.reads.pop(asked))
        return await asyncio.shield(self.reads[asked])

    def _everyone(self) -> list[Follower]:
        return [follower for group in self.by_log.values() for follower in group]

    async def _listen(self) -> None:
        layer = live.channel_layer()
        while True:
            try:
                channel = await layer.new_channel()
                await layer.group_add(wakeups.GROUP, channel)
                asyncio.get_running_loop().call_later(wakeups.UNHEARD_SECONDS, self.listening.set)
                try:
                    while True:
                        self._hear(await layer.receive(channel))
                finally:
                    await layer.group_discard(wakeups.GROUP, channel)
            except Exception as error:
                logger.warning("Followers are not being woken (%s).", type(error).__name__)
                self.listening.set()
                await asyncio.sleep(CHECK_SECONDS)

    def _hear(self, message: dict[str, Any]) -> None:
        if message["type"] == "revoked":
            for follower in self._everyone():
                if str(follower.key_id) == message["key"]:
                    follower.wake(None)
            return
        for log, head in zip(message["logs"], message["heads"], strict=True):
            for follower in self.by_log.get(log, ()):
                follower.wake(head)

    async def _check(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            everyone = self._everyone()
            with suppress(OperationalError, InterfaceError):
                heads, keys = await live.in_database(_look_up, everyone)
                for follower in everyone:
                    allowed = follower.key_id is None or follower.key_id in keys
                    follower.wake(heads.get(follower.cursor.log) if allowed else None)


def _look_up(everyone: list[Follower]) -> tuple[dict[int, int], set[UUID]]:
    followers.renew(follower.place for follower in everyone if not follower.ended)
    heads = Log.objects.filter(id__in={follower.cursor.log for follower in everyone}).values_list(
        "id", "head"
    )
    keys = Key.objects.filter(id__in={one.key_id for one in everyone if one.key_id}, revoked_at=None)
    return dict(heads), set(keys.values_list("id", flat=True))


_hubs: WeakKeyDictionary[asyncio.AbstractEventLoop, _Hub] = WeakKeyDictionary()


async def stream(follower: Follower, opening: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """`opening`, and then the lines after the follower's cursor, until its limit, key or log ends."""
    loop = asyncio.get_running_loop()
    hub = _hubs.setdefault(loop, _Hub())
    hub.add(follower)
    try:
        async for data in opening:
            if follower.ended:
                return
            yield data
        await hub.listening.wait()
        reached, quiet_since, unsure = None, loop.time(), 2
        while follower.limit > 0 and not follower.ended:
            if unsure or reached is None or reached < follower.head:
                try:
                    step = await hub.read(follower)
                except NotFound:
                    return
                except OperationalError, InterfaceError, Unavailable:
                    await asyncio.sleep(1)
                    continue
                # Its first read may be one that began before it was listening.
                unsure = max(unsure - 1, 0)
                follower.cursor, reached = step.cursor, step.head
                follower.limit -= step.lines
                if step.data and not follower.ended:
                    yield step.data
                    quiet_since = loop.time()
            else:
                follower.woken.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(quiet_since + KEEP_ALIVE_SECONDS):
                        await follower.woken.wait()
            if loop.time() >= quiet_since + KEEP_ALIVE_SECONDS:
                yield b": keep-alive\n\n" if follower.as_events else b" "
                quiet_since = loop.time()
    finally:
        follower.ended = True
        hub.remove(follower)
        loop.run_in_executor(None, followers.release, follower.place)
