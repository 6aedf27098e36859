"""One HTTP/1.1 connection to the next hop.

httpunk's codec, which is hyper's, reads and writes every byte of HTTP. This only moves them. Its own client
starts two tasks for each request, which adds a third to the cost of proxying one.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from httpunk import HeaderMap, HTTPunkError
from httpunk._httpunk import H1BodyDecoder, H1Codec

Body = bytes | AsyncIterator[bytes] | None
# What a connection raises when its other end fails.
BROKEN = (OSError, HTTPunkError)


class Connection(asyncio.Protocol):
    # Of the present response.
    status: int
    headers: HeaderMap
    body: H1BodyDecoder

    def __init__(self, address: str) -> None:
        self.address, self.idle_since = address, monotonic()
        self.closed = self.busy = self._keep_alive = False
        # Sends a streamed body, while the response may already be coming.
        self.upload: asyncio.Task[None] | None = None
        self._loop, self._codec = asyncio.get_running_loop(), H1Codec()
        self._received: deque[bytes] = deque()
        self._reader: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        if not self.busy:
            # It would be taken for the answer to someone else's request.
            self.abort()
            return
        self._received.append(data)
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
        else:
            self.transport.pause_reading()

    def eof_received(self) -> None:
        self.closed = True
        self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed, self._error = True, error
        self._writable.set()
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def abort(self) -> None:
        self.closed = True
        self.transport.abort()
        if self.upload:
            self.upload.cancel()

    async def receive_some(self) -> bytes:
        """Nothing, once the other end has closed."""
        if not self._received and not self.closed:
            self.transport.resume_reading()
            self._reader = self._loop.create_future()
            await self._reader
        if self._received:
            return self._received.popleft()
        if self._error:
            raise ConnectionResetError from self._error
        return b""

    async def send_all(self, data: bytes) -> None:
        """What is sent after the other end has closed is dropped."""
        if not self.transport.is_closing():
            self.transport.write(data)
            await self._writable.wait()

    async def request(self, method: str, target: str, headers: HeaderMap, body: Body) -> None:
        """Returns once the head of the response is in."""
        codec, self.busy, self.upload = self._codec, True, None
        codec.reset()
        if body is None:
            self.transport.write(codec.serialize_request(method, target, headers))
        elif isinstance(body, bytes):
            sent = codec.serialize_request(method, target, headers, content_length=len(body))
            self.transport.write(codec.serialize_head_and_body(sent, body))
        else:
            self.transport.write(codec.serialize_request(method, target, headers, chunked=True))
            self.upload = asyncio.create_task(self._upload(body))
        head = None
        while head is None:
            if not (data := await self.receive_some()):
                raise ConnectionResetError
            head = codec.receive_head(data)
        self.status, self.headers = head.status, head.headers
        self._keep_alive = head.wants_keep_alive and not head.is_upgrade
        self.body = H1BodyDecoder(head.body_kind, head.content_length or 0)
        if not head.is_upgrade:
            codec.take_body_into(self.body)
        elif early := codec.take_body():
            self._received.appendleft(early)

    async def _upload(self, pieces: AsyncIterator[bytes]) -> None:
        try:
            async for piece in pieces:
                if piece:
                    await self.send_all(self._codec.serialize_data(piece))
            await self.send_all(self._codec.serialize_end())
        except BROKEN:
            self.closed = True
            self.transport.abort()

    async def read(self) -> bytes:
        """The next piece of the response's body, or nothing at its end."""
        while (piece := self.body.decode()) is None and not self.body.is_complete:
            if data := await self.receive_some():
                self.body.feed(data)
            else:
                self.body.mark_eof()
        return piece or b""

    def finish(self) -> bool:
        """Ends the exchange. True if the connection can carry another."""
        self.busy, self.idle_since = False, monotonic()
        sent = self.upload is None or self.upload.done()
        if not (self._keep_alive and sent and self.body.is_complete) or self.body.buffered or self._received:
            self.closed = True
            self.transport.abort()
        elif not self.closed:
            self.transport.resume_reading()
        return not self.closed
