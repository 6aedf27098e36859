"""One request and its response, as they pass through a hop."""

import asyncio
import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from random import getrandbits
from time import monotonic, time_ns
from typing import Any
from urllib.parse import urlsplit

from httpunk import H1BodyError, HeaderMap, HTTPunkError, Version

from telemetry.node.gateway.connection import BROKEN, Body, Connection
from telemetry.node.gateway.headers import REQUEST_ID, ask_for_websocket, end_hop
from telemetry.node.gateway.pool import Pool
from telemetry.node.gateway.table import Route, Target
from telemetry.node.gateway.tracecontext import Part, take_part
from telemetry.traces.records import SpanEvent
lazy from telemetry.node.gateway.listener import Caller

# How long an instance may take to start its answer, and a caller to send or take the next piece of a body.
PATIENCE_SECONDS = 300
# To close on a caller that still sends would lose it an early answer, so its body is read for this long.
LINGER_SECONDS = 5
BROKE_OFF = "The instance's response broke off."

_WELL_FORMED_ID = re.compile(rb"[\w.:+/=-]{1,128}").fullmatch


class Refusal(Exception):
    """The gateway answers by itself."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Exchange:
    # Defaults are on the class, because most requests never set them.
    route: Route | None = None
    part: Part | None = None
    instance: Target | None = None
    id = host = ""
    # At an edge, the address of the machine that answered a sampled request.
    machine = ""
    body: Body = None
    websocket = False
    # The next hop has the request, or may have.
    delivered = False
    status = size = 0
    # Taken just before the last write. After it, the hop before us may finish first.
    ended = 0.0
    # Why there was no whole response from an instance.
    error = ""
    timed_out = False
    # The rest of a streamed body, until something starts to send it.
    _unread: AsyncIterator[bytes] | None = None
    events: tuple[SpanEvent, ...] = ()
    # The wake or the making of an instance, if this request began it.
    start: asyncio.Task[Any] | None = None
    # More for the request's line.
    fields: dict[str, Any] | None = None

    def __init__(self, request: Any, caller: Caller, task: asyncio.Task[Any], patience: float) -> None:
        self.request, self.caller, self.task, self.patience = request, caller, task, patience
        self.headers: HeaderMap = request.headers
        self.target: str = request.target or ""
        self.started = monotonic()
        self.deadline = self.started + patience

    @property
    def elapsed_ms(self) -> float:
        return round(((self.ended or monotonic()) - self.started) * 1000, 3)

    @property
    def streamed(self) -> bool:
        """Such a body is gone once it is sent, so the request can then go nowhere else."""
        return not isinstance(self.body, bytes | None)

    def note(self, name: str, attributes: dict[str, Any] | None = None) -> None:
        self.events += (SpanEvent(name, time_ns(), attributes or {}),)

    def read_head(self) -> None:
        """Finds the host, and makes the headers those of an HTTP/1.1 request to the next hop."""
        request, headers = self.request, self.headers
        if request.version is Version.HTTP_2:
            if request.authority:
                headers["host"] = request.authority
            if len(cookies := headers.get_all("cookie")) > 1:
                headers["cookie"] = b"; ".join(cookies)
        elif request.is_upgrade:
            # Any other upgrade is ignored: a tunnel of HTTP/2 would carry requests that we never see.
            self.websocket = headers.get("upgrade", b"").lower() == b"websocket"
        if self.target[:1] != "/":
            self._read_unusual_target()
        if len(hosts := headers.get_all("host")) != 1:
            raise Refusal(400, "A request needs exactly one Host header.")
        host = hosts[0].decode("latin-1").lower()
        self.host = (host if host[-1:] == "]" else host.rsplit(":", 1)[0]).rstrip(".")

    def _read_unusual_target(self) -> None:
        if self.request.method == "CONNECT":
            raise Refusal(405, "This is not a forward proxy.")
        if self.target != "*":
            try:
                url = urlsplit(self.target)
            except ValueError:
                raise Refusal(400, "The request's target is malformed.") from None
            self.headers["host"] = url.netloc
            self.target = (url.path or "/") + (f"?{url.query}" if url.query else "")

    def begin(self, route: Route, traced: bool | None = None) -> None:
        """`traced` is an edge's decision. Without one, this is the first hop."""
        self.route, headers = route, self.headers
        self._chunked = "transfer-encoding" in headers
        end_hop(headers)
        if self.websocket:
            ask_for_websocket(headers)
        given = headers.get(REQUEST_ID)
        if given and _WELL_FORMED_ID(given):
            self.id = given.decode()
        else:
            self.id = headers[REQUEST_ID] = getrandbits(128).to_bytes(16).hex()
        if traced is None:
            headers["x-forwarded-for"] = b", ".join(
                [*headers.get_all("x-forwarded-for"), self.caller.address]
            )
            headers.setdefault("x-forwarded-proto", self.caller.scheme)
            if route.sample_rate:
                self.part = take_part(headers, route.sample_rate, route.trust_incoming)
        elif traced:
            self.part = take_part(headers, 0, trust_incoming=True)

    @property
    def may_have_body(self) -> bool:
        return self._chunked or self.request.version is Version.HTTP_2 or bool(self.request.content_length)

    async def start_body(self) -> None:
        """A body that came in one piece is held, so it can be offered to more than one machine."""
        pieces = self.request.aiter_bytes()
        first: bytes | None = b""
        try:
            while first == b"":
                first = await anext(pieces, None)
            if first is None:
                return
            length = self.headers.get("content-length")
            if length == b"%d" % len(first):
                await anext(pieces, None)
                self.body = first
                return
        except HTTPunkError:
            raise Refusal(400, "The request's body is malformed.") from None
        if length is None:
            self.headers["transfer-encoding"] = "chunked"
        self.body, self._unread = self._stream_body(first, pieces), pieces

    async def _stream_body(self, first: bytes, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        self._unread = None
        yield first
        try:
            async for piece in pieces:
                self.deadline = max(self.deadline, monotonic() + self.patience)
                yield piece
        except HTTPunkError:
            self.error = "The request's body is malformed."
            raise

    def unanswered(self, message: str) -> Refusal:
        return Refusal(400, self.error) if self.error else Refusal(502, message)

    async def refuse(self, refusal: Refusal) -> None:
        self.status, self.error = refusal.status, refusal.message
        self.deadline = monotonic() + self.patience
        headers = HeaderMap([("content-type", "text/plain; charset=utf-8")])
        if self.id:
            headers[REQUEST_ID] = self.id
        if refusal.status == 503:
            headers["retry-after"] = "1"
        body = b"" if self.request.method == "HEAD" else f"{refusal.message}\n".encode()
        self.ended = monotonic()
        await self.request.respond(refusal.status, headers=headers, body=body or None)
        self.size = len(body)
        if self._unread:
            with suppress(TimeoutError, *BROKEN):
                async with asyncio.timeout(LINGER_SECONDS):
                    async for _ in self._unread:
                        pass

    async def relay(self, pool: Pool, far: Connection) -> None:
        """Passes the response on as it arrives."""
        headers, upload = far.headers, far.upload
        end_hop(headers)
        headers[REQUEST_ID] = self.id
        try:
            if far.status == 101:
                return await self._tunnel(far)
            # A short body goes out with its head, in one write.
            first = far.body.decode() or b""
            self.status = far.status
            if not (whole := far.body.is_complete):
                await self._stream_response(far, first)
        except BaseException as error:
            far.abort()
            if isinstance(error, H1BodyError) and not self.status:
                raise Refusal(502, BROKE_OFF) from None
            raise
        pool.give_back(far)
        try:
            if whole:
                self.ended = monotonic()
                await self.request.respond(self.status, headers=headers, body=first or None)
                self.size = len(first)
            if upload and not self.error:
                await asyncio.wait([upload], timeout=LINGER_SECONDS)
        finally:
            if upload:
                upload.cancel()
        return None

    async def _stream_response(self, far: Connection, piece: bytes) -> None:
        stream = await self.request.send_response(self.status, headers=far.headers, detect_eof=False)
        while not far.body.is_complete:
            if piece:
                self.deadline = monotonic() + self.patience
                await stream.send_data(piece)
                self.size += len(piece)
            # Events may be far apart.
            self.deadline = math.inf
            try:
                piece = await far.read()
            except BROKEN:
                self.error = BROKE_OFF
                # Never a clean end, or the caller would take the part for the whole.
                await stream.send_reset()
                return
        self.ended = monotonic()
        self.deadline = self.ended + self.patience
        self.size += len(piece)
        await stream.send_data(piece, end_stream=True)

    async def _tunnel(self, far: Connection) -> None:
        if not self.websocket:
            raise Refusal(502, "The instance switched protocols unasked.")
        ask_for_websocket(far.headers)
        self.status = 101
        await self.request.respond(101, headers=far.headers)
        # From here on, either side's end is the normal one.
        self.deadline, self.caller.exchange = math.inf, None
        near = self.request.upgraded
        pumps = [asyncio.create_task(self._pump(*ends)) for ends in [(near, far, False), (far, near, True)]]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            far.transport.close()
            await near.aclose()

    async def _pump(self, source: Any, sink: Any, counted: bool) -> None:
        with suppress(OSError):
            while data := await source.receive_some():
                self.size += len(data) if counted else 0
                await sink.send_all(data)
