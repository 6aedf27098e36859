"""A node's one connection to Core. It dials out, and dials again whenever the connection ends."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from telemetry.node import protocol
from telemetry.node.peer import Peer, Refused, Unreachable, unpack

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.2
MAX_RETRY_SECONDS = 3.0
DIAL_SECONDS = 15
# After this long a silence Core is pinged, and it has half as long again to answer.
PING_SECONDS = 30
# Core is often still starting when its local node does, which is not worth a word.
QUIET_SECONDS = 10


class KeyRefused(Exception):
    """Dialling again cannot help."""


class Link:
    def __init__(self, core_url: str, key: str, *, agent_id: str = "", path: str = protocol.PATH) -> None:
        self.core_url = core_url.rstrip("/")
        self._path = path
        self.connected = asyncio.Event()
        self._headers = {"Authorization": f"Bearer {key}", "X-Sandscope-Agent": agent_id}
        self._handlers: dict[str, tuple[Callable[[Any], Awaitable[Any]], Any]] = {}
        self._on_connect: list[Callable[[], Awaitable[None]]] = []
        self._peer: Peer | None = None
        self._complaint = ""

    def on(self, method: str, handler: Callable[[Any], Awaitable[Any]], type: Any = Any) -> None:
        """Serves Core's calls of this method. The body is decoded as `type`."""
        self._handlers[method] = (handler, type)

    def on_connect(self, work: Callable[[], Awaitable[None]]) -> None:
        """Runs it on each connection, the present one too, and cancels it when that connection ends."""
        self._on_connect.append(work)
        if self._peer:
            self._peer.spawn(_guarded(work))

    async def call(self, method: str, body: Any = None, type: Any = Any, *, timeout: float = 30) -> Any:
        """Core's answer, decoded as `type`. Raises a `LinkError`, at once if there is no connection."""
        if self._peer is None:
            raise Unreachable("Core is not connected.")
        return unpack(await self._peer.call(method, body, timeout), type)

    async def run(self) -> None:
        """Ends only by raising `KeyRefused`."""
        clock = asyncio.get_running_loop().time
        delay, lost_at = FIRST_RETRY_SECONDS, clock()
        async with aiohttp.ClientSession() as http:
            while True:
                try:
                    async with asyncio.timeout(DIAL_SECONDS):
                        socket = await http.ws_connect(
                            self.core_url + self._path,
                            headers=self._headers,
                            heartbeat=PING_SECONDS,
                            max_msg_size=protocol.MAX_MESSAGE_BYTES + 1,
                            timeout=aiohttp.ClientWSTimeout(ws_close=1),
                        )
                except (aiohttp.ClientError, OSError) as error:
                    if clock() - lost_at > QUIET_SECONDS:
                        self._complain(f"Cannot reach Core at {self.core_url}: {str(error) or 'timed out'}.")
                else:
                    opened_at = clock()
                    async with socket:
                        await self._converse(socket)
                    lost_at = clock()
                    if lost_at - opened_at > MAX_RETRY_SECONDS:
                        delay = FIRST_RETRY_SECONDS
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 1.5, MAX_RETRY_SECONDS)

    async def _converse(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        peer = Peer(socket.send_bytes, self._serve)
        try:
            # Core speaks first, once it has accepted the key.
            while (message := await socket.receive()).type == aiohttp.WSMsgType.BINARY:
                if self._peer is None:
                    self._begin(peer)
                await peer.receive(message.data)
        except Refused as error:
            self._complain(f"{self.core_url} does not speak as Core does. {error}")
            return
        finally:
            self._peer = None
            self.connected.clear()
            peer.close()
        code = message.data if message.type == aiohttp.WSMsgType.CLOSE else None
        if code == protocol.KEY_REFUSED:
            raise KeyRefused
        if code == protocol.KEY_IN_USE:
            self._complain("Another node is connected with this key: give each node a key of its own.")

    def _begin(self, peer: Peer) -> None:
        logger.log(logging.WARNING if self._complaint else logging.INFO, "Connected to %s.", self.core_url)
        self._peer, self._complaint = peer, ""
        self.connected.set()
        for work in self._on_connect:
            peer.spawn(_guarded(work))

    def _complain(self, sentence: str) -> None:
        if sentence != self._complaint:
            logger.warning("%s Still trying.", sentence)
        self._complaint = sentence

    async def _serve(self, method: str, body: msgspec.Raw) -> Any:
        if method not in self._handlers:
            raise Refused(f"This node has no method {method!r}.")
        handler, type = self._handlers[method]
        return await handler(unpack(body, type))


async def _guarded(work: Callable[[], Awaitable[None]]) -> None:
    try:
        with suppress(Unreachable):
            await work()
    except Exception:
        logger.exception("Work for a new connection failed.")
