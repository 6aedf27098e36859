"""The serving side of a hop: connections, and the life of each request on them."""

import asyncio
import logging
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any

from httpunk import HTTPunkError, Version
from httpunk.asyncio import AutoServerProtocol, ServerConnections

from core.stack.roles import Address
from telemetry.node.gateway.exchange import PATIENCE_SECONDS, Exchange, Refusal
from telemetry.node.gateway.pool import Pool

logger = logging.getLogger(__name__)

BACKLOG = 2048
FIRST_REQUEST_SECONDS = 30
DRAIN_SECONDS = 3


class Proxy(ABC):
    """What an edge and a machine have in common."""

    patience: float = PATIENCE_SECONDS

    def __init__(self) -> None:
        self.pool = Pool()
        self.active: set[Exchange] = set()

    @abstractmethod
    async def forward(self, exchange: Exchange) -> None: ...

    @abstractmethod
    def record(self, exchange: Exchange) -> None:
        """Called once for each request that had an app, however it ended."""

    async def tidy(self) -> None:
        """One sweep a second costs far less than a timer for each request."""
        while True:
            await asyncio.sleep(1)
            self.pool.close_idle()
            now = monotonic()
            for exchange in self.active:
                if exchange.deadline < now:
                    exchange.timed_out = True
                    exchange.task.cancel()

    @asynccontextmanager
    async def serving(
        self, listener: socket.socket, tls: ssl.SSLContext | None = None
    ) -> AsyncIterator[None]:
        connections = ServerConnections()
        caller = connections.track(Caller)
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: caller(self), sock=listener, backlog=BACKLOG, ssl=tls)
        try:
            yield
        finally:
            server.close()
            await connections.shutdown(timeout=DRAIN_SECONDS)
            self.pool.close_idle(0)


class Caller(AutoServerProtocol):
    """One connection to us, in HTTP/1 or HTTP/2."""

    def __init__(self, proxy: Proxy) -> None:
        super().__init__()
        self.proxy = proxy
        # The HTTP/1 request in progress.
        self.exchange: Exchange | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = transport
        self.address: bytes = (transport.get_extra_info("peername") or ["unknown"])[0].encode()
        self.scheme = "https" if transport.get_extra_info("ssl_object") else "http"
        loop = asyncio.get_running_loop()
        self.silence: asyncio.TimerHandle | None = loop.call_later(FIRST_REQUEST_SECONDS, transport.abort)

    def eof_received(self) -> bool:
        self._hung_up()
        return super().eof_received() and self.scheme == "http"

    def connection_lost(self, error: Exception | None) -> None:
        self._hung_up()
        super().connection_lost(error)

    def _hung_up(self) -> None:
        if self.silence:
            self.silence.cancel()
        if self.exchange:
            self.exchange.task.cancel()
            self.exchange = None

    async def handle(self, request: Any) -> None:
        if self.silence:
            self.silence.cancel()
            self.silence = None
        proxy, task, watcher = self.proxy, asyncio.current_task(), None
        assert task
        exchange = Exchange(request, self, task, proxy.patience)
        if request.version is Version.HTTP_2:
            watcher = asyncio.create_task(_cancel_on_reset(request, task))
        else:
            self.exchange = exchange
        proxy.active.add(exchange)
        try:
            try:
                await proxy.forward(exchange)
            except Refusal as refusal:
                await exchange.refuse(refusal)
            except asyncio.CancelledError:
                if exchange.status or not exchange.timed_out:
                    raise
                task.uncancel()
                await exchange.refuse(Refusal(504, f"No answer came in {proxy.patience:g} seconds."))
        except asyncio.CancelledError, OSError, HTTPunkError:
            if watcher:
                await request.reset()
            else:
                self.transport.abort()
            raise
        except Exception:
            logger.exception("A request could not be passed on.")
            exchange.error = "The gateway failed."
            if exchange.status:
                raise
            await exchange.refuse(Refusal(500, exchange.error))
        finally:
            self.exchange = None
            proxy.active.discard(exchange)
            if watcher:
                watcher.cancel()
            if exchange.route:
                proxy.record(exchange)


async def _cancel_on_reset(request: Any, task: asyncio.Task[Any]) -> None:
    with suppress(OSError, HTTPunkError):
        await request.reset_received()
    task.cancel()


def listen(host: str, port: int) -> socket.socket:
    listener = Address(host, port).listen(BACKLOG)
    # Accepted connections inherit it, so a silent stream to a vanished caller ends at last.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener
