"""Kept-alive HTTP/1.1 connections to the next hop."""

import asyncio
from collections import defaultdict, deque
from time import monotonic

from httpunk import HeaderMap, HTTPunkError, Request, Response
from httpunk.asyncio import H1ClientProtocol
from httpunk.h1.client import H1Connection
from httpunk.types import Body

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


class Connection:
    __slots__ = ("address", "client", "idle_since", "transport")

    def __init__(self, address: str, transport: asyncio.Transport, client: H1Connection) -> None:
        self.address, self.transport, self.client = address, transport, client
        self.idle_since = monotonic()


class Pool:
    def __init__(self) -> None:
        self._idle: dict[str, deque[Connection]] = defaultdict(deque)

    def take(self, address: str) -> Connection | None:
        idle = self._idle[address]
        while idle:
            connection = idle.pop()
            if not connection.client.closed and monotonic() - connection.idle_since < IDLE_SECONDS:
                return connection
            connection.transport.abort()
        return None

    async def connect(self, address: str) -> Connection:
        host, _, port = address.rpartition(":")
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                transport, protocol = await loop.create_connection(
                    H1ClientProtocol, host.strip("[]"), int(port)
                )
                client = await protocol.ready()
        except (OSError, ValueError, OverflowError, HTTPunkError) as error:
            raise NotSent(slow=isinstance(error, TimeoutError)) from error
        assert isinstance(client, H1Connection)
        return Connection(address, transport, client)

    async def reach(self, address: str) -> None:
        """Has a connection ready for the next request, or raises `NotSent`."""
        self.give_back(self.take(address) or await self.connect(address), used=False)

    def give_back(self, connection: Connection, *, used: bool = True) -> None:
        if used:
            connection.idle_since = monotonic()
        self._idle[connection.address].append(connection)

    async def send(
        self, address: str, method: str, target: str, headers: HeaderMap, body: Body = None
    ) -> tuple[Connection, Response]:
        """Returns once the response's head is in. The caller gives the connection back, or aborts it."""
        request = Request(method, target, headers=headers, body=body)
        while True:
            reused = self.take(address)
            connection = reused or await self.connect(address)
            try:
                return connection, await connection.client.send_request(request)
            except (OSError, HTTPunkError) as error:
                connection.transport.abort()
                if not getattr(error, "request_unsent", False):
                    raise NoAnswer from error
                if not reused:
                    raise NotSent from error
            except BaseException:
                connection.transport.abort()
                raise

    async def finish(self, connection: Connection, response: Response) -> None:
        """For a response of our own, whose body is of no interest."""
        try:
            await response.read()
        except (OSError, HTTPunkError):
            connection.transport.abort()
        self.give_back(connection)

    def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        for address, idle in list(self._idle.items()):
            while idle and monotonic() - idle[0].idle_since >= seconds:
                idle.popleft().transport.abort()
            if not idle:
                del self._idle[address]
