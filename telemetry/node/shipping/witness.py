"""The first output of a container, asked for the moment that it is made.

Its log can be gone before it is first read: `--rm` removes a container within moments of its exit, and a
burst can rotate the first lines away. So two requests go at once. If the start has begun, Docker holds both
until it is done, and the one for the log is in time. If not, that one ends empty, and the one to attach
hears everything. Attaching is no way to read on, since a listener that stalls would stall the container.
"""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import suppress

import aiohttp
import msgspec

from core import sightings
from telemetry.node.shipping.docker_stream import BrokenLog, Frames, Line, is_framed
from telemetry.node.shipping.engine import Engine, Unreadable
from telemetry.node.shipping.entries import to_stamp
from telemetry.node.shipping.feed import Feed, Gone

MAX_BYTES = 2 * 2**20
# How long a witness waits for a reader to take it over.
UNCLAIMED_SECONDS = 30
FAILURES = (aiohttp.ClientError, OSError, BrokenLog, Gone, Unreadable)


class Witness:
    def __init__(self, engine: Engine, container_id: str) -> None:
        self._heard: list[Line] = []
        self._feed: Feed | None = None
        # Whether it attached before the start, and whether it then listened to the end.
        self._attached = self.from_the_start = self.to_the_end = False
        self._listening = asyncio.create_task(self._listen(engine, container_id))
        self._asking = asyncio.create_task(self._ask_for_log(engine, container_id))

    def close(self) -> None:
        self._listening.cancel()
        self._asking.cancel()
        if self._feed:
            self._feed.close()

    async def take_feed(self) -> Feed | None:
        """The log from its first line, if that request came after the start."""
        await asyncio.wait([self._asking])
        feed, self._feed = self._feed, None
        return feed

    def began_otherwise(self, first: Line) -> bool:
        """Whether the container printed something else before what is now the first line of its log."""
        stream, _, text = first
        heard = b"".join([data for name, _, data in self._heard if name == stream][:64])
        # Docker replaces bytes that are not UTF-8, so only a plain beginning can be compared.
        ours, theirs = heard.partition(b"\n")[0].rstrip(b"\r")[:200], text[:200]
        return self.from_the_start and b"\n" in heard and ours.isascii() and ours != theirs

    async def lines(self) -> list[Line]:
        """All that it heard, once the container has ended."""
        await asyncio.wait([self._listening], timeout=5)
        lines: list[Line] = []
        rest: dict[str, bytes] = defaultdict(bytes)
        for stream, stamp, data in self._heard:
            *whole, rest[stream] = (rest[stream] + data).split(b"\n")
            lines += [(stream, stamp, text.rstrip(b"\r")) for text in whole]
        return lines + [(stream, self._heard[-1][1], text) for stream, text in rest.items() if text]

    async def _ask_for_log(self, engine: Engine, container_id: str) -> None:
        try:
            # The start can slip between the two requests, so an empty log counts only once attached.
            while not self.from_the_start and (self._attached or not self._listening.done()):
                attached = self._attached
                feed = await Feed.open(engine, container_id)
                if await feed.peek():
                    self._feed = feed
                    self._listening.cancel()
                    return
                self.from_the_start = attached
        except Unreadable:
            # Whoever turned its log off does not want its output stored.
            self._listening.cancel()
            self._heard.clear()
        except FAILURES:
            return

    async def _listen(self, engine: Engine, container_id: str) -> None:
        frames, size, framed = Frames(), 0, False
        with suppress(*FAILURES):
            asked = engine.request("POST", f"/containers/{container_id}/attach", stream=1, stdout=1, stderr=1)
            async with await asked as response:
                response.raise_for_status()
                self._attached = True
                async for data in response.content.iter_any():
                    stamp, framed = to_stamp(time.time_ns()).encode(), framed if size else is_framed(data)
                    pieces = frames.feed(data) if framed else [("stdout", data)]
                    self._heard += [(stream, stamp, piece) for stream, piece in pieces]
                    if (size := size + len(data)) > MAX_BYTES:
                        return
                self.to_the_end = True


class Witnesses:
    """Has a stream of events to itself: the watcher inspects a container first, which waits for its start."""

    def __init__(self, engine: Engine, mode: sightings.Mode) -> None:
        self._engine, self._mode = engine, mode
        self._waiting: dict[str, Witness] = {}

    def claim(self, container_id: str) -> Witness | None:
        return self._waiting.pop(container_id, None)

    def dismiss(self, container_id: str) -> None:
        if witness := self.claim(container_id):
            witness.close()

    async def run(self, docker_is_up: asyncio.Event) -> None:
        filters = json.dumps({"type": ["container"], "event": ["create"]})
        try:
            while self._mode != "off":
                await docker_is_up.wait()
                with suppress(*FAILURES, ValueError, aiohttp.http.HttpProcessingError):
                    async with await self._engine.request("GET", "/events", filters=filters) as events:
                        events.raise_for_status()
                        async for event in events.content:
                            self._notice(msgspec.json.decode(event)["Actor"])
                await asyncio.sleep(1)
        finally:
            for id in list(self._waiting):
                self.dismiss(id)

    def _notice(self, actor: dict) -> None:
        if sightings.in_scope(self._mode, actor.get("Attributes") or {}):
            self._waiting[actor["ID"]] = Witness(self._engine, actor["ID"])
            asyncio.get_running_loop().call_later(UNCLAIMED_SECONDS, self.dismiss, actor["ID"])
