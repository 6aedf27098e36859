"""Keeps the routing table current, and on disk so that traffic flows while Core is down."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from telemetry.node import waiting
from telemetry.node.gateway.table import FORMAT, GET_TABLE, TABLE_CHANGED, Route, Table, TableWanted
from telemetry.node.link import Link
from telemetry.node.peer import LinkError

logger = logging.getLogger(__name__)

# How long a request waits for a newer table.
WAIT_SECONDS = 2
# For this long after a start, Core is assumed to be on its way.
STARTING_SECONDS = 5
# Core says when the table changes. This covers a notice that was lost.
RECHECK_SECONDS = 30
# Anyone can ask for an unknown host, so that must not keep Core busy.
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.1, 1.0


class Feed:
    def __init__(self, link: Link, folder: Path, on_change: Callable[[], None] = lambda: None) -> None:
        self.by_host: dict[str, Route] = {}
        self.by_token: dict[bytes, Route] = {}
        self.by_app: dict[str, Route] = {}
        # Empty until there is a table.
        self.digest = ""
        self._link, self._file, self._on_change = link, folder / "table.json", on_change
        self._wanted, self._fetched = asyncio.Event(), asyncio.Event()
        self._starting_until = time.monotonic() + STARTING_SECONDS
        with suppress(OSError, msgspec.DecodeError):
            if (table := msgspec.json.decode(self._file.read_bytes(), type=Table)).format == FORMAT:
                self._use(table)

    async def refresh(self) -> bool:
        """Waits for a table that is no older than this call. False if Core is not there to ask."""
        if not self._link.connected.is_set() and time.monotonic() > self._starting_until:
            return False
        self._wanted.set()
        await waiting.until(self._fetched, at_most=WAIT_SECONDS)
        return True

    async def run(self, address: str = "") -> None:
        self._link.on(TABLE_CHANGED, self._want)
        self._link.on_connect(self._want)
        while True:
            await self._link.connected.wait()
            self._wanted.clear()
            fetched, self._fetched = self._fetched, asyncio.Event()
            started = time.monotonic()
            try:
                wanted = TableWanted(self.digest, address)
                table = await self._link.call(GET_TABLE, wanted, Table | None, timeout=10)
            except LinkError:
                self._wanted.set()
                fetched.set()
                await asyncio.sleep(MAX_PAUSE_SECONDS)
                continue
            if table:
                self._use(table)
                self._on_change()
                await asyncio.to_thread(self._save, table)
            fetched.set()
            await asyncio.sleep(min(max(time.monotonic() - started, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS))
            await waiting.until(self._wanted, at_most=RECHECK_SECONDS)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)

    async def _want(self, _: Any = None) -> None:
        self._wanted.set()

    def _use(self, table: Table) -> None:
        self.digest = table.digest
        self.by_host = {host: route for route in table.routes for host in route.hosts}
        self.by_token = {token.encode(): route for route in table.routes for token in route.tokens}
        self.by_app = {route.app_id: route for route in table.routes}

    def _save(self, table: Table) -> None:
        draft = self._file.with_suffix(".draft")
        try:
            # It holds tokens, and templates' environments.
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(table))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)
        except OSError as error:
            logger.warning("The routing table could not be saved: %s", error)
