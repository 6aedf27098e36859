"""An edge hands a machine its spans, and the lines of requests that no machine took."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from httpunk import HeaderMap

from telemetry.node.gateway.backlog import Backlog, Queue
from telemetry.node.gateway.feed import Feed
from telemetry.node.gateway.headers import NO_HOST, SPANS
from telemetry.node.gateway.pool import NoAnswer, NotSent, Pool
from telemetry.node.gateway.table import Handoff, Hop
from telemetry.traces.records import SpanRecord

SEND_SECONDS = 5
LINES_EACH, LINES_IN_ALL, LINE_SECONDS = 10_000, 50_000, 24 * 3600


class Handoffs:
    def __init__(self, feed: Feed, pool: Pool, ask: Callable[[Hop], Awaitable[str | None]]) -> None:
        self._feed, self._pool, self._ask = feed, pool, ask
        # By app, and the address of the machine that answered, if one did.
        self.spans: Backlog[tuple[str, str], SpanRecord] = Backlog()
        self.lines: Backlog[str, dict[str, Any]] = Backlog(LINES_EACH, LINES_IN_ALL, LINE_SECONDS)

    async def run(self) -> None:
        await asyncio.gather(self.spans.drain(self._send_spans), self.lines.drain(self._send_lines))

    async def flush(self) -> None:
        await asyncio.gather(self.spans.flush(self._send_spans), self.lines.flush(self._send_lines))

    async def _send_spans(self, key: tuple[str, str]) -> bool:
        batch = self.spans.take(key)
        if not (sent := await self._send(*key, Handoff(spans=batch.values(), dropped=batch.dropped))):
            # Core stores a span once, however often it is sent.
            self.spans.put_back(key, batch)
        return bool(sent)

    async def _send_lines(self, app_id: str) -> bool:
        batch = self.lines.take(app_id)
        sent = await self._send(app_id, "", Handoff(lines=_gap(batch) + batch.values()))
        # Lines that may have arrived are not sent twice.
        while sent is None and batch.items:
            batch.drop_oldest()
        if not sent:
            self.lines.put_back(app_id, batch)
        return bool(sent)

    async def _send(self, app_id: str, preferred: str, handoff: Handoff) -> bool | None:
        """Whether it is done with, or None if a machine got it and did not say."""
        if (route := self._feed.by_app.get(app_id)) is None:
            return True
        body = msgspec.msgpack.encode(handoff)
        for hop in sorted(route.machines, key=lambda hop: hop.address != preferred):
            if hop.address != preferred and await self._ask(hop) in ("unreached", "no_answer"):
                continue
            headers = HeaderMap([("host", NO_HOST), (SPANS, hop.token)])
            try:
                async with asyncio.timeout(SEND_SECONDS):
                    connection = await self._pool.send(hop.address, "POST", "/", headers, body)
                    self._pool.give_back(connection)
            except NotSent:
                continue
            except NoAnswer, TimeoutError:
                if handoff.lines:
                    return None
                continue
            if connection.status == 204:
                return True
        return False


def _gap(batch: Queue[Any]) -> list[dict[str, Any]]:
    if not batch.dropped:
        return []
    since, until = (datetime.fromtimestamp(at, UTC) for at in (batch.dropped_since, batch.dropped_until))
    gap = {
        "event": "logs.gap",
        "since": since,
        "until": until,
        "lines": batch.dropped,
        "reason": "edge_buffer",
    }
    return [{"ts": until, "kind": "platform", **gap}]
