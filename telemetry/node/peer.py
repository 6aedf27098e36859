"""One end of a link: msgpack calls in both directions over one connection. Core uses it too."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from telemetry.node.protocol import MAX_MESSAGE_BYTES

logger = logging.getLogger(__name__)

# Bounds what one end can make the other hold.
MAX_CALLS_IN_PROGRESS = 256


class LinkError(Exception):
    pass


class Unreachable(LinkError):
    """There is no connection, or it ended before the answer came. The call may have been carried out."""


class TimedOut(LinkError):
    """No answer came in time. The call may have been carried out."""


class Refused(LinkError):
    """The other end answered with an error. A handler raises it to give the message."""


class Call(msgspec.Struct, array_like=True, tag=0):
    id: int | None  # None wants no answer
    method: str
    body: msgspec.Raw


class Answer(msgspec.Struct, array_like=True, tag=1):
    id: int
    error: str | None
    body: msgspec.Raw


def pack(value: Any) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(value))


def unpack(body: msgspec.Raw, type: Any) -> Any:
    try:
        return msgspec.msgpack.decode(body, type=type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(f"Malformed message: {error}") from None


class Peer:
    def __init__(
        self, send: Callable[[bytes], Awaitable[None]], serve: Callable[[str, msgspec.Raw], Awaitable[Any]]
    ) -> None:
        self._send, self._serve = send, serve
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer | None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    async def call(self, method: str, body: Any, timeout: float) -> msgspec.Raw:
        id = next(self._ids)
        answered = self._waiting[id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                await self._write(Call(id, method, body))
                answer = await answered
        except TimeoutError:
            raise TimedOut(f"No answer to {method} in {timeout:g} s.") from None
        finally:
            del self._waiting[id]
        if answer is None:
            raise Unreachable("The connection ended.")
        if answer.error is not None:
            raise Refused(answer.error)
        return answer.body

    async def tell(self, method: str, body: Any) -> None:
        await self._write(Call(None, method, body))

    async def receive(self, data: bytes) -> None:
        """Raises `Refused` for bytes that are no frame."""
        frame = unpack(msgspec.Raw(data), Call | Answer)
        if isinstance(frame, Answer):
            if (answered := self._waiting.get(frame.id)) and not answered.done():
                answered.set_result(frame)
        elif len(self._tasks) < MAX_CALLS_IN_PROGRESS:
            self.spawn(self._answer(frame))
        else:
            await self._reply(frame, error="Too many calls are in progress.")

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs it until it ends or the connection does."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        self._closed = True
        for answered in self._waiting.values():
            if not answered.done():
                answered.set_result(None)
        for task in self._tasks:
            task.cancel()

    async def _answer(self, call: Call) -> None:
        try:
            await self._reply(call, await self._serve(call.method, call.body))
        except LinkError as error:
            await self._reply(call, error=str(error))
        except Exception:
            logger.exception("The call %r failed.", call.method)
            await self._reply(call, error="Internal error.")

    async def _reply(self, call: Call, result: Any = None, *, error: str | None = None) -> None:
        if call.id is not None:
            with suppress(Unreachable):
                await self._write(Answer(call.id, error, pack(result)))

    async def _write(self, frame: Call | Answer) -> None:
        if self._closed:
            raise Unreachable("The connection ended.")
        data = msgspec.msgpack.encode(frame)
        if len(data) > MAX_MESSAGE_BYTES:
            raise Refused(f"A message may hold at most {MAX_MESSAGE_BYTES // 2**20} MiB.")
        try:
            await self._send(data)
        except (OSError, RuntimeError) as error:
            raise Unreachable("The connection ended.") from error
