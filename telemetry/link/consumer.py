"""Core's end of a node's connection."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any
from uuid import uuid4

import msgspec
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.db import InterfaceError, OperationalError
from redis import RedisError
from redis.asyncio import Redis

from core.errors import ApiError
from core.live import in_database
from core.models import Node
from core.models.compute import HEARTBEAT_TIMEOUT
from telemetry.link import calls, presence
from telemetry.node import protocol
from telemetry.node.peer import LinkError, Peer, Refused, pack, unpack

logger = logging.getLogger(__name__)

# One busy node must not take all the threads and database connections. Heartbeats do not wait.
CALLS_AT_ONCE = 4
REDIS_RETRY_SECONDS = 0.5
# Heartbeats and shipments need no Redis, so a node is let in without it.
REDIS_WAIT_SECONDS = 3
REPLY_KEPT_SECONDS = 30
DATABASE_DOWN = (OperationalError, InterfaceError)


class NodeConsumer(AsyncWebsocketConsumer):
    # No such layer exists. `calls` uses Redis itself, which tells a caller at once that nobody listens.
    channel_layer_alias = "none"
    node: Node
    peer: Peer | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self.peer:
                self.peer.close()
                with suppress(*DATABASE_DOWN):
                    await in_database(presence.leave, self.node.id, self.node.channel)
                await self.redis.aclose()

    async def dispatch(self, message: Any) -> None:
        """As Channels does, less its trip to a thread for each message: `in_database` tidies up instead."""
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        headers = {name: value.decode("latin-1") for name, value in self.scope["headers"]}
        secret = headers.get(b"authorization", "").removeprefix("Bearer ")
        # A refused handshake could not say why.
        await self.accept()
        try:
            agent_id = headers.get(b"x-sandscope-agent", "")[:64]
            self.node = await in_database(presence.admit, secret, agent_id, uuid4().hex)
        except presence.Dismissed as dismissed:
            return await self.close(dismissed.code)
        except DATABASE_DOWN:
            return await self.close(protocol.TRY_AGAIN)
        self.redis = Redis.from_url(settings.REDIS_URL, socket_timeout=None, socket_connect_timeout=3)
        self.turns = asyncio.Semaphore(CALLS_AT_ONCE)
        self.heard_at = time.monotonic()
        self.peer = peer = Peer(lambda data: self.send(bytes_data=data), self._serve)
        listening = asyncio.Event()
        peer.spawn(self._relay(peer, listening))
        peer.spawn(self._end_when_silent())
        with suppress(TimeoutError):
            await asyncio.wait_for(listening.wait(), REDIS_WAIT_SECONDS)
        with suppress(LinkError):
            await peer.tell("welcome", None)
        return None

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.peer:
            try:
                await self.peer.receive(bytes_data or b"")
            except Refused:
                await self._end(protocol.TRY_AGAIN)

    async def _end(self, code: int) -> None:
        with suppress(OSError, RuntimeError):
            await self.close(code)
        if self.peer:
            self.peer.close()

    async def _end_when_silent(self) -> None:
        while (left := self.heard_at + HEARTBEAT_TIMEOUT.total_seconds() - time.monotonic()) > 0:
            await asyncio.sleep(left)
        await self._end(protocol.TRY_AGAIN)

    async def _serve(self, method: str, body: msgspec.Raw) -> Any:
        if method not in calls.handlers:
            raise Refused(f"Core has no method {method[:100]!r}.")
        function, type = calls.handlers[method]

        def serve() -> Any:
            return function(presence.current(self.node), unpack(body, type))

        if method == "heartbeat":
            self.heard_at = time.monotonic()
            return await self._in_database(serve)
        async with self.turns:
            return await self._in_database(serve)

    async def _in_database(self, function: Any) -> Any:
        try:
            return await in_database(function)
        except presence.Dismissed as dismissed:
            await self._end(dismissed.code)
            raise Refused("This connection has ended.") from None
        except ApiError as error:
            raise Refused(error.message) from None
        except DATABASE_DOWN:
            raise Refused("Core's database is unavailable.") from None

    async def _relay(self, peer: Peer, listening: asyncio.Event) -> None:
        """Passes on the calls of all Core's processes, and subscribes again when Redis comes back."""
        channel = calls.channel_of(self.node)
        verify = msgspec.msgpack.encode(calls.Request(calls.VERIFY, pack(None)))
        while True:
            try:
                async with self.redis.pubsub() as subscription:
                    # Ends the connection that this one replaces.
                    await self.redis.publish(channel, verify)
                    await subscription.subscribe(channel)
                    async for message in subscription.listen():
                        listening.set()
                        if message["type"] == "message":
                            request = msgspec.msgpack.decode(message["data"], type=calls.Request)
                            peer.spawn(self._forward(peer, request))
            except RedisError, OSError:
                listening.set()
                await asyncio.sleep(REDIS_RETRY_SECONDS)

    async def _forward(self, peer: Peer, request: calls.Request) -> None:
        try:
            if request.method == calls.VERIFY:
                await self._in_database(lambda: presence.current(self.node))
                return
            if request.reply_to is None:
                await peer.tell(request.method, request.body)
                return
            answer = await peer.call(request.method, request.body, request.timeout)
            reply = calls.Reply(request.index, None, answer)
        except LinkError as error:
            reply = calls.Reply(request.index, type(error).__name__, pack(str(error)))
        if request.reply_to:
            with suppress(RedisError, OSError):
                pipeline = self.redis.pipeline(transaction=False)
                pipeline.rpush(request.reply_to, msgspec.msgpack.encode(reply))
                pipeline.expire(request.reply_to, REPLY_KEPT_SECONDS)
                await pipeline.execute()
