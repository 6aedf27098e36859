"""One request for a container's log."""

import time

import aiohttp

from telemetry.node.shipping.docker_stream import Line, PipeLines, TerminalLines, is_framed
from telemetry.node.shipping.engine import Engine, Unreadable


class Gone(Exception):
    """The container was removed, or is being removed."""


class Feed:
    def __init__(self, response: aiohttp.ClientResponse, started: int, opened_at: int) -> None:
        self._response, self._started = response, started
        self._held: list[Line] = []
        self._begun = False
        self.parser: PipeLines | TerminalLines = PipeLines()
        # Lines up to this time come from a snapshot of the log, and later ones from following it.
        self.opened_at = opened_at

    @classmethod
    async def open(
        cls,
        engine: Engine,
        container_id: str,
        *,
        started: int | None = None,
        tail: int | None = None,
        since: int = 0,
        follow: bool = True,
    ) -> Feed:
        """`started` is when the container's latest run began."""
        query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow), "since": since // 10**9}
        opened_at = time.time_ns()
        response = await engine.request(
            "GET", f"/containers/{container_id}/logs", tail=tail or "all", **query
        )
        if response.status != 200:
            response.close()
            if response.status in (404, 409):
                raise Gone
            if response.status == 501:
                raise Unreadable("Docker cannot read this container's log back.")
            response.raise_for_status()
        return cls(response, started or 0, opened_at)

    async def peek(self) -> list[Line]:
        """What `next` will give. The feed is closed if this fails."""
        try:
            self._held = await self.next()
        except BaseException:
            self.close()
            raise
        return self._held

    async def next(self) -> list[Line]:
        """Some lines, or none once the log has ended. A broken connection raises instead."""
        lines, self._held = self._held, []
        while not lines:
            if not (data := await self._response.content.readany()):
                return self.parser.finish()
            if not self._begun and not is_framed(data):
                self.parser = TerminalLines(self._started)
            self._begun = True
            lines = self.parser.feed(data)
        return lines

    def close(self) -> None:
        self._response.close()
