import asyncio
import os
from functools import cache
from pathlib import Path

from telemetry.node.context import Context
from telemetry.node.shipping import sender
from telemetry.node.shipping.engine import Engine
from telemetry.node.shipping.readers import Readers
from telemetry.node.shipping.requests import RequestLines
from telemetry.node.shipping.spool import Spool

DEFAULT_SPOOL_BYTES = 256 * 2**20
MIN_SPOOL_BYTES = 2**16
# How long a node that is told to stop goes on sending. The rest waits on disk for its next start.
LAST_WORDS_SECONDS = 2


async def serve(context: Context) -> None:
    spool, lines = _open(context.folder("spool"))
    engine = Engine(context.watcher)
    readers = Readers(context, spool, engine)
    reading = asyncio.create_task(readers.run())
    sending = asyncio.create_task(sender.send(context, spool, readers.disown))
    try:
        ended, _ = await asyncio.wait([reading, sending], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        reading.cancel()
        lines.flush()
        for _ in range(LAST_WORDS_SECONDS * 20):
            if spool.unsent_bytes and context.link.connected.is_set():
                await asyncio.sleep(0.05)
        sending.cancel()
        await asyncio.wait([reading, sending])
        await engine.close()
        spool.tidy()


def request_lines(context: Context) -> RequestLines:
    return _open(context.folder("spool"))[1]


@cache
def _open(folder: Path) -> tuple[Spool, RequestLines]:
    """Once for the process, whichever part of the node asks first."""
    limit = os.environ.get("SANDSCOPE_SPOOL_BYTES", "").strip() or str(DEFAULT_SPOOL_BYTES)
    if not limit.isdecimal() or int(limit) < MIN_SPOOL_BYTES:
        raise SystemExit(f"Set SANDSCOPE_SPOOL_BYTES to a whole number of bytes, at least {MIN_SPOOL_BYTES}.")
    spool = Spool(folder, int(limit))
    return spool, RequestLines(spool)
