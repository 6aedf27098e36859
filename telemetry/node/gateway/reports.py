"""What a machine tells Core besides its lines: spans, and how many requests it had in flight."""

import asyncio
from collections import Counter
from contextlib import suppress
from time import monotonic, time
from uuid import UUID

from telemetry.node.gateway.backlog import Backlog
from telemetry.node.gateway.table import STORE_PEAKS, STORE_SPANS, Peak, SpanBatch
from telemetry.node.link import Link
from telemetry.node.peer import LinkError
from telemetry.traces.records import SpanRecord

PEAKS_KEPT_SECONDS = 3600


class Spans:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.by_project: Backlog[str, SpanRecord] = Backlog()

    async def send(self, project_id: str) -> bool:
        batch = self.by_project.take(project_id)
        try:
            await self._link.call(STORE_SPANS, SpanBatch(UUID(project_id), batch.values(), batch.dropped))
        except LinkError:
            self.by_project.put_back(project_id, batch)
            return False
        return True


class Load:
    """Requests in progress, by app."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.in_flight: Counter[str] = Counter()
        self.ended_at: dict[str, float] = {}
        self._recent_peaks: dict[str, int] = {}
        self._unsent: dict[tuple[str, int], int] = {}
        self._sent: dict[tuple[str, int], int] = {}

    def enter(self, app_id: str) -> None:
        self.in_flight[app_id] = count = self.in_flight[app_id] + 1
        if count > self._recent_peaks.get(app_id, 0):
            self._recent_peaks[app_id] = count

    def leave(self, app_id: str) -> None:
        self.in_flight[app_id] -= 1
        self.ended_at[app_id] = monotonic()

    async def report(self) -> None:
        """Tells Core each minute's peak as it rises."""
        while True:
            await asyncio.sleep(1)
            minute = int(time() // 60) * 60
            peaks, self._recent_peaks = self._recent_peaks, dict(+self.in_flight)
            for app_id, peak in peaks.items():
                key = (app_id, minute)
                if peak > max(self._sent.get(key, 0), self._unsent.get(key, 0)):
                    self._unsent[key] = peak
            unsent = {key: peak for key, peak in self._unsent.items() if key[1] > minute - PEAKS_KEPT_SECONDS}
            self._unsent = unsent
            if unsent:
                with suppress(LinkError):
                    body = [Peak(UUID(app_id), at, peak) for (app_id, at), peak in unsent.items()]
                    await self._link.call(STORE_PEAKS, body)
                    self._sent = {
                        key: peak for key, peak in (self._sent | unsent).items() if key[1] == minute
                    }
                    self._unsent = {}
