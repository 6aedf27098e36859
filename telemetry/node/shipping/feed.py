"""One request for a container's log."""

import time

import aiohttp

from telemetry.node.docker.container import Container
from telemetry.node.shipping.docker_stream import Line, PipeLines, TerminalLines
from telemetry.node.shipping.engine import Engine, Unreadable


class Gone(Exception):
    """The container was removed, or is being removed."""


class Feed:
    def __init__(self, response: aiohttp.ClientResponse, container: Container, opened_at: int) -> None:
        self._response = response
        self._held: list[Line] = []
        self.parser = TerminalLines(container.started_at_ns or 0) if container.tty else PipeLines()
        # Lines up to this time come from a snapshot of the log, and later ones from following it.
        self.opened_at = opened_at

    @classmethod
    async def open(
        cls, engine: Engine, container: Container, *, tail: int | None, since: int, follow: bool
    ) -> "Feed":
        query = {"stdout": 1, "stderr": 1, "timestamps": 1, "follow": int(follow), "since": since // 10**9}
        opened_at = time.time_ns()
        response = await engine.request(
            "GET", f"/containers/{container.id}/logs", tail=tail or "all", **query
        )
        if response.status != 200:
            response.close()
            if response.status in (404, 409):
                raise Gone
            if response.status == 501:
                raise Unreadable(f"Docker cannot read the {container.log_driver[:80]} log driver.")
            response.raise_for_status()
        return cls(response, container, opened_at)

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
            lines = self.parser.feed(data)
        return lines

    def close(self) -> None:
        self._response.close()
