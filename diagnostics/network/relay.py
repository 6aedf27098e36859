"""Carries an ASGI exchange to the web process that must answer it.

A Socket.IO connection lives in one process, but its polls and its upgrade are separate requests that
may reach any. With this, several processes need no sticky load balancer.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from core import live
from diagnostics.network.push import STORAGE_ERRORS, subscription

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

# A process that has not taken up an exchange by then is gone.
ANSWER_SECONDS = 5
# Pings cross every 25 s, so this much silence means that the other process has died.
SILENCE_SECONDS = 60
SCOPE_KEYS = ("type", "method", "path", "query_string", "headers")


async def serve(process: str, application: Application, listening: asyncio.Event) -> None:
    """Answers, for good, the exchanges that other processes forward to this one."""
    async with subscription(f"relay.{process}") as calls, asyncio.TaskGroup() as answers:
        listening.set()
        while True:
            call = await calls.get()
            answers.create_task(_answer(application, call["scope"], call["exchange"]))


async def _answer(application: Application, scope: Message, exchange: str) -> None:
    async def send(message: Message) -> None:
        await live.channel_layer().group_send(f"relay.{exchange}.out", message)

    # One exchange's failure, such as a malformed packet, must not end the others.
    with suppress(Exception):
        async with subscription(f"relay.{exchange}.in") as incoming:
            await send({"type": "relay.begin"})
            try:
                await application(scope, lambda: asyncio.wait_for(incoming.get(), SILENCE_SECONDS), send)
            finally:
                await send({"type": "relay.end"})


async def forward(process: str, scope: Message, receive: Receive, send: Send) -> bool:
    """Returns False, with the request untouched, if that process does not answer."""
    layer, exchange = live.channel_layer(), uuid.uuid4().hex

    async def pass_on() -> None:
        kind = ""
        with suppress(*STORAGE_ERRORS):
            while not kind.endswith(".disconnect"):
                message = await receive()
                kind = message["type"]
                await layer.group_send(f"relay.{exchange}.in", message)

    async with subscription(f"relay.{exchange}.out") as outgoing:
        call = {"exchange": exchange, "scope": {key: scope[key] for key in SCOPE_KEYS if key in scope}}
        await layer.group_send(f"relay.{process}", call)
        try:
            await asyncio.wait_for(outgoing.get(), ANSWER_SECONDS)
        except TimeoutError:
            return False
        passing = asyncio.create_task(pass_on())
        try:
            # A send fails once the client has left, which the other process learns from `pass_on`.
            with suppress(OSError, RuntimeError):
                while True:
                    reply = await asyncio.wait_for(outgoing.get(), SILENCE_SECONDS)
                    if reply["type"] == "relay.end":
                        break
                    await send(reply)
        finally:
            passing.cancel()
    return True
