"""Core's end of an edge's connection, on which the edge only gets its routing table."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from channels.generic.websocket import AsyncWebsocketConsumer
from django.urls import path
from redis import RedisError

from core import keys
from core.api.views import bearer
from core.live import in_database
from telemetry.link.consumer import DATABASE_DOWN
from telemetry.node import protocol
from telemetry.node.gateway.table import EDGE_PATH, GET_TABLE, TABLE_CHANGED, Table, TableWanted
from telemetry.node.peer import LinkError, Peer, Refused, unpack
from telemetry.routing import tables


class EdgeConsumer(AsyncWebsocketConsumer):
    peer: Peer | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self.peer:
                self.peer.close()
                with suppress(RedisError, OSError):
                    await self.channel_layer.group_discard(tables.EDGES_GROUP, self.channel_name)

    async def connect(self) -> None:
        self.secret = bearer(dict(self.scope["headers"]).get(b"authorization", b"").decode("latin-1"))
        # A refused handshake could not say why.
        await self.accept()
        try:
            if await in_database(keys.find_node, self.secret) is None:
                return await self.close(protocol.KEY_REFUSED)
            await self.channel_layer.group_add(tables.EDGES_GROUP, self.channel_name)
        except (*DATABASE_DOWN, RedisError, OSError):
            return await self.close(protocol.TRY_AGAIN)
        self.turn = asyncio.Lock()
        self.peer = Peer(lambda data: self.send(bytes_data=data), self._serve)
        return await self.table_changed()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self.peer:
            try:
                await self.peer.receive(bytes_data or b"")
            except Refused:
                await self.close(protocol.TRY_AGAIN)

    async def table_changed(self, message: Any = None) -> None:
        if self.peer:
            with suppress(LinkError):
                await self.peer.tell(TABLE_CHANGED, None)

    async def _serve(self, method: str, body: msgspec.Raw) -> Table | None:
        if method != GET_TABLE:
            raise Refused("An edge can only ask for its table.")
        try:
            async with self.turn:
                table = await in_database(self._table)
        except DATABASE_DOWN:
            raise Refused("Core's database is unavailable.") from None
        if table is None:
            await self.close(protocol.KEY_REFUSED)
            raise Refused("This key was revoked.")
        return None if table.digest == unpack(body, TableWanted).digest else table

    def _table(self) -> Table | None:
        node = keys.find_node(self.secret)
        return tables.edge_table(node) if node else None


application: Any = EdgeConsumer.as_asgi()

http_routes: list[Any] = []
websocket_routes = [path(EDGE_PATH.removeprefix("/"), application)]
