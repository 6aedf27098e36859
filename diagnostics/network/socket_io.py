"""`network:health` over Socket.IO."""

import asyncio
import re
import secrets
from typing import Any
from urllib.parse import parse_qs

import socketio

from diagnostics.network import relay
from diagnostics.network.push import EVENT, STORAGE_ERRORS, feed

# Clients send nothing but their key.
MAX_PACKET_BYTES = 16 * 1024


class HealthServer:
    """One web process's Socket.IO application. The ids of its connections begin with its own."""

    def __init__(self) -> None:
        self.process = secrets.token_hex(8)
        # A key is no cookie, so a page of any origin can use only one that it was given.
        self.server = socketio.AsyncServer(
            async_mode="asgi",
            cors_allowed_origins="*",
            cors_credentials=False,
            max_http_buffer_size=MAX_PACKET_BYTES,
        )
        self.server.eio.generate_id = lambda: f"{self.process}-{secrets.token_urlsafe(16)}"
        self.server.on("connect", self._connect)
        self.server.on("disconnect", self._disconnect)
        self.feeds: dict[str, asyncio.Task[None]] = {}
        self.relaying: asyncio.Task[None] | None = None
        self.listening = asyncio.Event()

    async def __call__(self, scope: relay.Message, receive: relay.Receive, send: relay.Send) -> None:
        sid = parse_qs(scope["query_string"].decode(errors="replace")).get("sid", [""])[0]
        owner = re.match("([0-9a-f]{16})-", sid)
        if owner and owner[1] != self.process and await relay.forward(owner[1], scope, receive, send):
            return
        if self.relaying is None or self.relaying.done():
            self.listening = asyncio.Event()
            self.relaying = asyncio.create_task(
                relay.serve(self.process, self.server.handle_request, self.listening)
            )
            self.relaying.add_done_callback(lambda _: self.listening.set())
        await self.listening.wait()
        await self.server.handle_request(scope, receive, send)

    async def _connect(self, sid: str, environ: dict[str, Any], auth: Any = None) -> None:
        refusal: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

        async def accept() -> None:
            refusal.set_result(None)

        async def serve() -> None:
            reason = "service_not_ready"
            try:
                token = auth.get("token") if isinstance(auth, dict) else None
                await feed(token, accept, lambda health: self.server.emit(EVENT, health, to=sid))
                reason = "unauthorized"
            except STORAGE_ERRORS:
                pass
            finally:
                ended_here = self.feeds.pop(sid, None)
                if not refusal.done():
                    refusal.set_result(reason)
                elif ended_here:
                    await self.server.disconnect(sid)

        self.feeds[sid] = asyncio.create_task(serve())
        if reason := await refusal:
            raise socketio.exceptions.ConnectionRefusedError(reason)

    async def _disconnect(self, sid: str, reason: str) -> None:
        if task := self.feeds.pop(sid, None):
            task.cancel()
