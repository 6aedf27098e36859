"""Kept-alive connections to the next hop."""

import asyncio
from collections import defaultdict, deque
from time import monotonic

from httpunk import HeaderMap

from telemetry.node.gateway.connection import BROKEN, Body, Connection

CONNECT_SECONDS = 2
# A request that meets a connection as its server closes it cannot be sent again. So none is reused that has
# been idle for nearly as long as the least patient common server (Gunicorn, 2 s) allows.
IDLE_SECONDS = 1.5


class NotSent(Exception):
    """No byte of the request left, so it may go elsewhere."""

    def __init__(self, *, slow: bool = False) -> None:
        self.slow = slow


class NoAnswer(Exception):
    """The request may have arrived."""


class Pool:
    def __init__(self) -> None:
        self._idle: dict[str, deque[Connection]] = defaultdict(deque)

    def _take(self, address: str) -> Connection | None:
        idle = self._idle[address]
        while idle:
            connection = idle.pop()
            if not connection.transport.is_closing() and monotonic() - connection.idle_since < IDLE_SECONDS:
                return connection
            connection.abort()
        return None

    async def _connect(self, address: str) -> Connection:
        host, _, port = address.rpartition(":")
        connection, loop = Connection(address), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await loop.create_connection(lambda: connection, host.strip("[]"), int(port))
        except (OSError, ValueError, OverflowError) as error:
            raise NotSent(slow=isinstance(error, TimeoutError)) from error
        if connection.transport.is_closing():
            raise NotSent
        return connection

    async def reach(self, address: str) -> Connection:
        """Has a connection ready for the next request, or raises `NotSent`."""
        connection = self._take(address) or await self._connect(address)
        self._idle[address].append(connection)
        return connection

    async def send(
        self, address: str, method: str, target: str, headers: HeaderMap, body: Body = None
    ) -> Connection:
        """Returns once the response's head is in. The caller gives the connection back, or aborts it."""
        connection = self._take(address) or await self._connect(address)
        try:
            await connection.request(method, target, headers, body)
        except BaseException as error:
            connection.abort()
            if isinstance(error, BROKEN):
                raise NoAnswer from error
            raise
        return connection

    def give_back(self, connection: Connection) -> None:
        """It is closed, unless its response has been read to the end."""
        if connection.finish():
            self._idle[connection.address].append(connection)

    def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        for address, idle in list(self._idle.items()):
            while idle and monotonic() - idle[0].idle_since >= seconds:
                idle.popleft().abort()
            if not idle:
                del self._idle[address]
