"""One listener's feed of `network:health`, and the plain WebSocket that carries it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import DatabaseError, InterfaceError
from redis import RedisError

from core import keys, live
from core.models import Key
from diagnostics.api import TOKEN_HEADER
from diagnostics.network import monitor

EVENT = "network:health"
# Redis may lose a message, so a quiet feed looks at the database this often.
RECHECK_SECONDS = 20
AUTH_SECONDS = 10
UNAUTHORIZED = 4401
TRY_AGAIN_LATER = 1013
STORAGE_ERRORS = (DatabaseError, InterfaceError, RedisError, OSError)

Snapshot = dict[str, Any]


@asynccontextmanager
async def subscription(group: str) -> AsyncIterator[asyncio.Queue[dict[str, Any]]]:
    """A group's messages as a queue, which, unlike the channel layer, can be waited on with a timeout."""
    layer, messages = live.channel_layer(), asyncio.Queue[dict[str, Any]]()
    channel = await layer.new_channel()

    async def pump() -> None:
        while True:
            messages.put_nowait(await layer.receive(channel))

    pumping = asyncio.create_task(pump())
    try:
        await layer.group_add(group, channel)
        yield messages
    finally:
        pumping.cancel()
        with suppress(*STORAGE_ERRORS):
            await layer.group_discard(group, channel)


def _reader(secret: Any) -> Key | None:
    key = keys.find_key(secret.strip()) if isinstance(secret, str) else None
    return key if key and key.allows(Key.Scope.READ) and not key.session_id else None


def _health_for(secret: str) -> Snapshot | None:
    key = _reader(secret)
    return monitor.health(key.project) if key else None


async def feed(
    secret: Any, ready: Callable[[], Awaitable[None]], send: Callable[[Snapshot], Awaitable[None]]
) -> None:
    """Calls `ready` once no change can be missed, then `send` for each. Returns when the key is no good."""
    if not (key := await live.in_database(_reader, secret)):
        return
    async with subscription(monitor.group(key.project_id)) as messages:
        if not (baseline := await live.in_database(_health_for, secret)):
            return
        seq = baseline["seq"]
        await ready()
        while True:
            try:
                message = await asyncio.wait_for(messages.get(), RECHECK_SECONDS)
            except TimeoutError:
                try:
                    snapshot = await live.in_database(_health_for, secret)
                except STORAGE_ERRORS:
                    continue
            else:
                if message["type"] == "revoked" and message["key"] != str(key.id):
                    continue
                snapshot = message.get("snapshot")
            if snapshot is None:
                return
            if snapshot["seq"] > seq:
                seq = snapshot["seq"]
                await send(snapshot)


class Hello(msgspec.Struct):
    token: str


class HealthSocket(AsyncWebsocketConsumer):
    """The key comes in the usual header or, as browsers cannot set one, in a first message `{"token"}`."""

    # The feed has its own subscription.
    channel_layer_alias = "none"

    async def connect(self) -> None:
        self.token: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        if header := dict(self.scope["headers"]).get(TOKEN_HEADER.lower().encode()):
            self.token.set_result(header.decode(errors="replace"))
        await self.accept()
        self.serving = asyncio.create_task(self._serve())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if not self.token.done():
            try:
                self.token.set_result(msgspec.json.decode(text_data or bytes_data or "", type=Hello).token)
            except msgspec.DecodeError, RecursionError:
                self.token.set_result("")

    async def disconnect(self, code: int) -> None:
        self.serving.cancel()

    async def _serve(self) -> None:
        await asyncio.wait([self.token], timeout=AUTH_SECONDS)
        secret = self.token.result() if self.token.done() else ""
        try:
            await feed(secret, lambda: self._event("ready", {}), lambda health: self._event(EVENT, health))
        except STORAGE_ERRORS:
            await self.close(TRY_AGAIN_LATER, "service_not_ready")
        else:
            await self.close(UNAUTHORIZED, "unauthorized")

    async def _event(self, name: str, data: Snapshot) -> None:
        await self.send(msgspec.json.encode({"event": name, "data": data}).decode())
