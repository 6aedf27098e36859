"""Keeps one reader on each container whose output Core wants."""

import asyncio
import logging
import time
from contextlib import suppress
from uuid import UUID

from telemetry.node import waiting
from telemetry.node.context import Context
from telemetry.node.docker.container import Container
from telemetry.node.peer import LinkError
from telemetry.node.shipping import position as positions
from telemetry.node.shipping.engine import Engine
from telemetry.node.shipping.entries import CONTAINER, FORGET, RECALL, REFRESH, SETTINGS, Entry
from telemetry.node.shipping.position import Position
from telemetry.node.shipping.reader import Reader
from telemetry.node.shipping.spool import Spool
from telemetry.node.shipping.witness import Witnesses

logger = logging.getLogger(__name__)

# Core says when settings change. Asking this often as well covers a message that was lost.
SETTINGS_SECONDS = 10
MUTED = positions.encode(Position(muted=True))


class Readers:
    def __init__(self, context: Context, spool: Spool, engine: Engine) -> None:
        self._context, self._spool, self._engine = context, spool, engine
        self._running: dict[str, tuple[Reader, asyncio.Task[None]]] = {}
        # Containers that Core once did not want. What they printed then counts as earlier lines.
        self._declined: set[str] = set()
        # None until Core has said.
        self._muted_apps: set[UUID] | None = None
        self._recalled = False
        self._witnesses = Witnesses(engine, context.options.discover)
        self._stale = asyncio.Event()

    async def run(self) -> None:
        watcher, link = self._context.watcher, self._context.link
        link.on(REFRESH, self._refresh)
        link.on_connect(self._refresh)
        unsubscribe = watcher.subscribe(self._consider)
        witnessing = asyncio.create_task(self._witnesses.run(watcher.listed))
        try:
            self._consider_all()
            while True:
                await link.connected.wait()
                self._stale.clear()
                with suppress(LinkError, OSError):
                    await self._catch_up()
                await waiting.until(self._stale, at_most=SETTINGS_SECONDS if self._recalled else 1)
        finally:
            unsubscribe()
            witnessing.cancel()
            for id in list(self._running):
                self._stop(id)

    def disown(self, source: str) -> None:
        """Core threw its lines away, so it is read from the start if Core comes to want it."""
        id = source.removeprefix(CONTAINER)
        self._stop(id)
        if id in self._context.watcher.containers:
            self._declined.add(id)
        if source in self._spool.positions:
            self._spool.append(Entry(source=source, position=FORGET))

    async def _refresh(self, _: object = None) -> None:
        self._stale.set()

    async def _catch_up(self) -> None:
        link = self._context.link
        if not self._recalled:
            # A node whose state was lost goes on from what Core has, and repeats nothing.
            for source, position in (await link.call(RECALL, self._spool.id, dict[str, bytes])).items():
                if (
                    source not in self._spool.positions
                    and source.removeprefix(CONTAINER) not in self._running
                ):
                    self._spool.append(Entry(source=source, position=position))
        muted = await link.call(SETTINGS, time.time(), set[UUID])
        if muted != self._muted_apps:
            self._muted_apps, self._recalled = muted, True
            self._consider_all()
        if self._context.watcher.listed.is_set():
            self._forget_the_vanished()

    def _forget_the_vanished(self) -> None:
        for source, saved in list(self._spool.positions.items()):
            id = source.removeprefix(CONTAINER)
            if id not in self._context.watcher.containers and id not in self._running:
                entry, position = Entry(source=source, position=FORGET), positions.decode(saved)
                if position.resume and not position.drained:
                    entry.gap, entry.count = "container_removed", None
                    entry.since, entry.until = position.resume, time.time_ns()
                self._spool.append(entry)

    def _consider_all(self) -> None:
        for container in list(self._context.watcher.containers.values()):
            self._consider(container)

    def _consider(self, container: Container) -> None:
        try:
            if self._wanted(container):
                self._read(container)
            else:
                self._stop(container.id)
        except OSError as error:
            logger.warning("The log buffer cannot be written: %s", error)
            self._muted_apps = None
        if container.state == "removed":
            self._declined.discard(container.id)

    def _wanted(self, container: Container) -> bool:
        source, verdict = CONTAINER + container.id, container.verdict
        saved = self._spool.positions.get(source)
        if verdict is None:
            if container.judged:
                self._declined.add(container.id)
            if container.id in self._declined or not container.eligible:
                return False
        elif self._muted_apps is not None and verdict.app_id in self._muted_apps:
            if saved != MUTED:
                self._spool.append(Entry(source=source, position=MUTED))
            return False
        if saved == MUTED:
            if verdict is None or self._muted_apps is None:
                return False
            self._spool.append(Entry(source=source, position=positions.encode(Position.at(time.time_ns()))))
        return saved is not None or self._is_new(container) or (self._recalled and verdict is not None)

    def _is_new(self, container: Container) -> bool:
        # One with no creation time was made and gone before it could be inspected.
        born = self._spool.born
        return (container.created_at_ns or born) >= born and container.id not in self._declined

    def _read(self, container: Container) -> None:
        id = container.id
        if id in self._running:
            self._running[id][0].notice(container)
        elif container.state != "removed":
            whole, witness = self._is_new(container), self._witnesses.claim(id)
            reader = Reader(self._engine, self._spool, container, whole=whole, witness=witness)
            task = asyncio.create_task(reader.run())
            self._running[id] = (reader, task)
            task.add_done_callback(lambda _: self._ended(id, task))

    def _ended(self, id: str, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._running.pop(id, None)
            if error := task.exception():
                logger.error("Reading the log of container %s failed.", id[:12], exc_info=error)

    def _stop(self, id: str) -> None:
        self._witnesses.dismiss(id)
        if running := self._running.pop(id, None):
            running[1].cancel()
