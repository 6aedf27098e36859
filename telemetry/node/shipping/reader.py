"""Reads one container's log into the spool, each line once."""

import asyncio
import logging
import time
from collections import deque
from contextlib import closing, suppress
from typing import Any

import aiohttp
import msgspec

from telemetry.node import waiting
from telemetry.node.docker.container import Container
from telemetry.node.shipping import position as positions
from telemetry.node.shipping.docker_stream import MAX_LINE_BYTES, BrokenLog, Line
from telemetry.node.shipping.engine import Engine, Unreadable
from telemetry.node.shipping.entries import CONTAINER, FORGET, Entry, to_nanoseconds
from telemetry.node.shipping.feed import Feed, Gone
from telemetry.node.shipping.position import Overlap, Position
from telemetry.node.shipping.rotation import Trust, rotation_of
from telemetry.node.shipping.spool import Spool
from telemetry.node.shipping.witness import FAILURES, Witness

logger = logging.getLogger(__name__)

EARLIER_LINES = 10_000
# Docker finds a tail from the end, but a time only by decoding the whole log. So short tails come first.
TAILS = (200, 20_000, None)
# The two streams' lines are not written in exact order of time.
SLACK = 2 * 10**9
MAX_RETRY_SECONDS = 5
DAMAGED_RETRY_SECONDS = 60
WITNESSED_LINES_PER_ENTRY = 2000

_encode_lines = msgspec.json.Encoder().encode_lines


class _Output(msgspec.Struct, gc=False):
    ts: str
    stream: str
    message: str


class Reader:
    """`whole` is for a container made under our watch: none of its lines count as earlier ones."""

    def __init__(
        self,
        engine: Engine,
        spool: Spool,
        container: Container,
        *,
        whole: bool,
        witness: Witness | None = None,
    ) -> None:
        self._engine, self._spool, self._container, self._whole = engine, spool, container, whole
        self._source = CONTAINER + container.id
        self._rotation = rotation_of(container.log_driver, container.log_options)
        self._changed = asyncio.Event()
        self._problem = ""
        self._finished_runs: tuple[int | None, ...] = ()
        self._witness, self._start_is_known = witness, False
        # One with no creation time was gone before it could be inspected.
        if not (container.auto_remove or self._rotation.happens or not container.created_at_ns):
            self._dismiss_witness()
        elif container.state == "created" and not witness:
            self._witness = Witness(engine, container.id)

    def notice(self, container: Container) -> None:
        self._container = container
        self._changed.set()

    async def run(self) -> None:
        """Ends when the container is removed."""
        try:
            if self._witness and (feed := await self._witness.take_feed()):
                self._dismiss_witness()
                with suppress(*FAILURES):
                    await self._follow(feed)
            with suppress(Gone):
                await self._read_every_run()
            await self._close_accounts()
        finally:
            self._dismiss_witness()
        # The watcher hears of the removal later, and until then must not be given another reader.
        while self._container.state != "removed":
            self._changed.clear()
            await self._changed.wait()

    @property
    def finished(self) -> bool:
        """A follow can end a moment too soon, so a run is done only once it was read after it had stopped."""
        return self._container.started_at_ns in self._finished_runs

    @property
    def _position(self) -> Position | None:
        saved = self._spool.positions.get(self._source)
        return None if saved is None else positions.decode(saved)

    @property
    def _drained(self) -> bool:
        return (self._position or Position()).drained > (self._container.started_at_ns or 0)

    async def _read_every_run(self) -> None:
        delay = 0.1
        while self._container.state != "removed":
            self._changed.clear()
            run, wait = self._container.started_at_ns, None
            if self._container.state != "created" and not self.finished:
                try:
                    if await self._read_run():
                        self._finished_runs = (run,)
                    else:
                        wait = delay
                except Unreadable as reason:
                    self._dismiss_witness()
                    self._report(f"{reason} (Log driver: {self._container.log_driver[:80]}.)")
                    self._finished_runs = (run,)
                except BrokenLog:
                    self._report("Docker reports that this container's log file is damaged.")
                    wait = DAMAGED_RETRY_SECONDS
                except (aiohttp.ClientError, OSError) as error:
                    logger.info("Reading the log of %s failed: %r", self._container.name, error)
                    wait = delay
            delay = min(delay * 2, MAX_RETRY_SECONDS) if wait else 0.1
            await waiting.until(self._changed, at_most=wait)

    async def _read_run(self) -> bool:
        """Follows the log until Docker ends it. Says whether the container had stopped before it began."""
        stopped = self._container.state == "stopped"
        if self._position is None and not self._whole:
            await self._skip_earlier_lines()
        await self._follow(await self._open())
        return stopped

    async def _follow(self, feed: Feed | None) -> None:
        while feed:
            with closing(feed):
                successor = await self._consume(feed)
            feed = successor
        if not self._drained:
            drained = msgspec.structs.replace(self._position or Position(), drained=time.time_ns())
            self._append(position=positions.encode(drained))

    async def _skip_earlier_lines(self) -> None:
        stamps: deque[bytes] = deque(maxlen=EARLIER_LINES + 1)
        tail = messages = EARLIER_LINES // 2 + 1
        # A tail counts messages, and a long line takes several.
        while messages >= tail and len(stamps) <= EARLIER_LINES:
            tail *= 2
            stamps.clear()
            with closing(await self._request(tail=tail, follow=False)) as feed:
                while lines := await feed.next():
                    stamps.extend(stamp for _, stamp, _ in lines)
            messages = feed.parser.messages
        if len(stamps) > EARLIER_LINES:
            last_skipped = min(map(to_nanoseconds, (stamps[0], stamps[1])))
            first_kept = to_nanoseconds(stamps[1])
            start = positions.encode(Position.at(min(last_skipped + 1, first_kept), anchored=True))
            self._gap("earlier_lines", self._container.created_at_ns, last_skipped, position=start)

    async def _request(self, **query: Any) -> Feed:
        return await Feed.open(
            self._engine, self._container.id, started=self._container.started_at_ns, **query
        )

    async def _open(self) -> Feed:
        """Follows from before the first unread line, or else from the oldest there is, after a gap."""
        position = self._position or Position()
        since = max(position.resume - SLACK, 0)
        for tail in TAILS if position.anchored else [None]:
            feed = await self._request(tail=tail, since=since)
            if not (lines := await feed.peek()):
                break
            oldest = min(map(to_nanoseconds, [lines[0][1], *feed.parser.unfinished]))
            if not position.anchored:
                if self._witness and self._witness.began_otherwise(lines[0]):
                    self._gap("rotated", self._container.started_at_ns or oldest, oldest)
                self._start_is_known = bool(self._witness and self._witness.from_the_start)
                self._dismiss_witness()
            elif oldest <= position.resume:
                break
            elif tail:
                feed.close()
            else:
                moved = msgspec.structs.replace(position, resume=oldest)
                self._gap("rotated", position.resume, oldest, position=positions.encode(moved))
        return feed

    async def _consume(self, feed: Feed) -> Feed | None:
        """Spools a feed's lines. Returns the feed that takes over, if this one comes into doubt."""
        position = self._position or Position()
        unproven = self._whole and not self._start_is_known and not position.marks
        overlap, trust = Overlap(position), Trust(self._rotation, feed.opened_at, check_beginning=unproven)
        while lines := await feed.next():
            lines, doubted = trust.split(lines, feed.parser.messages)
            if first := trust.lost_beginning():
                self._gap("rotated", self._container.started_at_ns or first, first)
            unread = [min(stamp for _, stamp, _ in doubted)] if doubted else []
            self._spool_lines(overlap.trim(lines), unread + feed.parser.unfinished)
            if doubted:
                try:
                    await asyncio.sleep(self._rotation.pause)
                    return await self._open()
                except Gone:
                    trust.give_in()
                    self._spool_lines(overlap.trim(doubted), feed.parser.unfinished)
            # A backlog never waits for the socket, and must not keep the node from its other work.
            await asyncio.sleep(0)
        return None

    async def _close_accounts(self) -> None:
        started = self._container.started_at_ns
        complete = self._drained
        if self._witness:
            heard = await self._witness.lines()
            for first in range(0, len(heard), WITNESSED_LINES_PER_ENTRY):
                self._spool_lines(heard[first : first + WITNESSED_LINES_PER_ENTRY], [])
            complete = complete or (self._witness.from_the_start and self._witness.to_the_end)
        if started and not complete and not self._problem:
            since = max((self._position or Position()).resume, started)
            self._gap("container_removed", since, time.time_ns())
        self._append(position=FORGET)

    def _spool_lines(self, lines: list[Line], unread: list[bytes]) -> None:
        if not lines:
            return
        self._report("")
        outputs = [
            _Output(stamp.decode(), stream, text[:MAX_LINE_BYTES].decode(errors="replace"))
            for stream, stamp, text in lines
        ]
        self._append(
            lines=_encode_lines(outputs),
            count=len(lines),
            since=to_nanoseconds(lines[0][1]),
            until=to_nanoseconds(lines[-1][1]),
            position=positions.encode((self._position or Position()).after(lines, unread)),
        )

    def _gap(self, reason: str, since: int, until: int, position: bytes | None = None) -> None:
        self._append(gap=reason, count=None, since=min(since, until), until=until, position=position)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            self._append(problem=problem)
            self._problem = problem

    def _append(self, **fields: Any) -> None:
        self._spool.append(Entry(source=self._source, **fields))

    def _dismiss_witness(self) -> None:
        if self._witness:
            self._witness.close()
            self._witness = None
