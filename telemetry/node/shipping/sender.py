"""Sends the spool to Core, oldest first. Core skips what it has, so sending twice is harmless."""

import asyncio
import logging
from collections.abc import Callable

from telemetry.node import waiting
from telemetry.node.context import Context
from telemetry.node.peer import LinkError, Refused
from telemetry.node.shipping.entries import CONTAINER, SHIP, Entry, Shipment
from telemetry.node.shipping.spool import Spool

logger = logging.getLogger(__name__)

# A shipment costs Core a transaction, so a trickle of lines is gathered for this long after each.
PAUSE_SECONDS = 0.5
BACKLOG_BYTES = 2**18
# The spool holds lines before they are masked, so it is emptied soon after Core has them.
TIDY_SECONDS = 2
MAX_RETRY_SECONDS = 5
# How long lines wait for their container's discovery, which Core must have heard of first.
DISCOVERY_SECONDS = 60


async def send(context: Context, spool: Spool, on_unknown: Callable[[str], None]) -> None:
    """`on_unknown` is told each source whose lines Core has no log for."""
    delay, complaint = PAUSE_SECONDS, ""
    while True:
        try:
            await _wait_for_entries(spool)
            await context.link.connected.wait()
            entries, receipt = await spool.oldest()
            await _wait_for_discovery(context, entries)
            unknown = await context.link.call(SHIP, Shipment(spool.id, entries), list[str], timeout=60)
            for source in unknown:
                on_unknown(source)
            spool.confirm(receipt)
        except (LinkError, OSError) as error:
            if isinstance(error, Refused | OSError) and str(error) != complaint:
                logger.warning("Log lines are waiting on this machine: %s", complaint := str(error))
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_RETRY_SECONDS)
        else:
            delay, complaint = PAUSE_SECONDS, ""
            if spool.unsent_bytes < BACKLOG_BYTES:
                await asyncio.sleep(PAUSE_SECONDS)
        context.status["shipping"] = {"unsent_bytes": spool.unsent_bytes, "problem": complaint}


async def _wait_for_entries(spool: Spool) -> None:
    if not spool.unsent_bytes:
        spool.filled.clear()
        await waiting.until(spool.filled, at_most=TIDY_SECONDS)
    spool.tidy()
    await spool.filled.wait()


async def _wait_for_discovery(context: Context, entries: list[Entry]) -> None:
    ids = {entry.source.removeprefix(CONTAINER) for entry in entries}
    for _ in range(DISCOVERY_SECONDS * 20):
        watched = filter(None, map(context.watcher.containers.get, ids))
        if all(container.verdict or container.judged for container in watched):
            return
        await asyncio.sleep(0.05)
        await context.link.connected.wait()
