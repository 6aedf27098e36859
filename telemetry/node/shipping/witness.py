"""The first output of a container, heard directly from before it starts.

Its log can be gone before it is first read: `--rm` removes a container within moments of its exit, and a
burst can rotate the first lines away. Attaching is no way to read on, since a listener that stalls would
stall the container, so it ends as soon as the log has been reached.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

import aiohttp

from telemetry.node.shipping.docker_stream import BrokenLog, Frames, Line
from telemetry.node.shipping.engine import Engine, Unreadable
from telemetry.node.shipping.entries import to_stamp

MAX_BYTES = 2 * 2**20


class Witness:
    def __init__(self, engine: Engine, container_id: str, *, tty: bool) -> None:
        self._heard: list[Line] = []
        # Whether it attached before the start, and whether it then listened to the end.
        self.from_the_start = self.to_the_end = False
        self._task = asyncio.create_task(self._listen(engine, container_id, tty))

    def close(self) -> None:
        self._task.cancel()

    def began_otherwise(self, first: Line) -> bool:
        """Whether the container printed something else before what is now the first line of its log."""
        stream, _, text = first
        heard = b"".join([data for name, _, data in self._heard if name == stream][:64])
        # Docker replaces bytes that are not UTF-8, so only a plain beginning can be compared.
        ours, theirs = heard.partition(b"\n")[0].rstrip(b"\r")[:200], text[:200]
        return self.from_the_start and b"\n" in heard and ours.isascii() and ours != theirs

    async def lines(self) -> list[Line]:
        """All that it heard, once the container has ended."""
        await asyncio.wait([self._task], timeout=5)
        lines: list[Line] = []
        rest: dict[str, bytes] = defaultdict(bytes)
        for stream, stamp, data in self._heard:
            *whole, rest[stream] = (rest[stream] + data).split(b"\n")
            lines += [(stream, stamp, text.rstrip(b"\r")) for text in whole]
        return lines + [(stream, self._heard[-1][1], text) for stream, text in rest.items() if text]

    async def _listen(self, engine: Engine, container_id: str, tty: bool) -> None:
        path, frames, size = f"/containers/{container_id}", Frames(), 0
        with suppress(aiohttp.ClientError, OSError, BrokenLog, Unreadable):
            async with await engine.request(
                "POST", f"{path}/attach", stream=1, stdout=1, stderr=1
            ) as response:
                response.raise_for_status()
                async with await engine.request("GET", f"{path}/json") as now:
                    self.from_the_start = now.ok and (await now.json())["State"]["Status"] == "created"
                async for data in response.content.iter_any():
                    stamp = to_stamp(time.time_ns()).encode()
                    pieces = [("stdout", data)] if tty else frames.feed(data)
                    self._heard += [(stream, stamp, piece) for stream, piece in pieces]
                    if (size := size + len(data)) > MAX_BYTES:
                        return
                self.to_the_end = True
