"""The way into the spool for lines that the node makes itself, such as the gateway's."""

import asyncio
import time
from collections import defaultdict
from typing import Any

import msgspec

from telemetry.node.shipping.entries import APP, Entry
from telemetry.node.shipping.spool import Spool

FLUSH_SECONDS = 0.1
# Keeps an entry far below the link's longest message.
MAX_WAITING_BYTES = 2**19


class RequestLines:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._encode_into = msgspec.json.Encoder().encode_into
        self._waiting: dict[str, bytearray] = defaultdict(bytearray)
        self._since = 0
        self._timer: asyncio.TimerHandle | None = None
        # What a full disk refused, to be spooled as gaps.
        self._lost: dict[str, Entry] = {}

    def add(self, app_id: str, line: dict[str, Any]) -> None:
        if self._timer is None:
            self._schedule()
        waiting = self._waiting[app_id]
        self._encode_into(line, waiting, -1)
        waiting += b"\n"
        if len(waiting) > MAX_WAITING_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, now = None, time.time_ns()
        entries = [*self._lost.values()] + [
            Entry(
                source=f"{APP}{app}", lines=bytes(data), count=data.count(b"\n"), since=self._since, until=now
            )
            for app, data in self._waiting.items()
        ]
        self._waiting.clear()
        self._lost.clear()
        for entry in entries:
            try:
                self._spool.append(entry)
            except OSError:
                first = Entry(source=entry.source, gap="buffer_full", since=entry.since)
                gap = self._lost.setdefault(entry.source, first)
                gap.count, gap.until = (gap.count or 0) + (entry.count or 0), entry.until
        if self._lost:
            self._schedule()

    def _schedule(self) -> None:
        self._since = time.time_ns()
        self._timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)
