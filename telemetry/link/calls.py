"""Calls between Core and its nodes.

One web process holds a node's connection. Any process reaches it by publishing on the node's Redis
channel, and waits for the answer on a list of its own. Nothing is kept there, so a flush costs at most
the calls in progress.
"""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID, uuid4

import msgspec
from django.db import transaction
from redis import RedisError

from core import live
from core.models import Node
from telemetry.node.peer import LinkError, Refused, TimedOut, Unreachable, pack, unpack

__all__ = ["LinkError", "Refused", "TimedOut", "Unreachable", "ask", "ask_many", "handler", "tell"]

logger = logging.getLogger(__name__)

# Not passed on to the node: it has the process that holds the connection check that it still should.
VERIFY = "link.verify"
# Under the Redis client's own timeout.
LONGEST_WAIT_SECONDS = 2.0
FAILURES = {kind.__name__: kind for kind in (Refused, TimedOut, Unreachable)}

handlers: dict[str, tuple[Callable[[Node, Any], Any], Any]] = {}


class Request(msgspec.Struct, array_like=True):
    method: str
    body: msgspec.Raw
    reply_to: str | None = None
    index: int = 0
    timeout: float = 0


class Reply(msgspec.Struct, array_like=True):
    index: int
    failure: str | None  # a key of FAILURES
    body: msgspec.Raw  # the message, for a failure


def handler[F: Callable[[Node, Any], Any]](method: str, type: Any = Any) -> Callable[[F], F]:
    """Serves nodes' calls with `function(node, body)`, in a thread where the ORM may be used.

    The body is decoded as `type`. The function must check that what the body names is this node's.
    """

    def register(function: F) -> F:
        handlers[method] = (function, type)
        return function

    return register


def channel_of(node: Node | UUID) -> str:
    return f"sandscope.node.{node.id if isinstance(node, Node) else node}"


def tell(node: Node | UUID, method: str, body: Any = None) -> None:
    """Calls a node once the current transaction commits, and waits for nothing. The call can be lost."""
    request = msgspec.msgpack.encode(Request(method, pack(body)))

    def send() -> None:
        try:
            live.redis().publish(channel_of(node), request)
        except RedisError:
            logger.warning("Redis is unreachable, so a node was not told %s.", method)

    transaction.on_commit(send)


def ask(node: Node | UUID, method: str, body: Any = None, type: Any = Any, *, timeout: float = 5) -> Any:
    """The node's answer, decoded as `type`. Raises a `LinkError`, at once if it is not connected."""
    [answer] = ask_many([(node, body)], method, type, timeout=timeout)
    if isinstance(answer, LinkError):
        raise answer
    return answer


def ask_many(
    calls: Sequence[tuple[Node | UUID, Any]], method: str, type: Any = Any, *, timeout: float = 5
) -> list[Any]:
    """Makes each (node, body) call at the same time. Returns each one's answer, or its `LinkError`."""
    deadline, reply_to = time.monotonic() + timeout, f"sandscope.reply.{uuid4().hex}"
    answers: dict[int, Any] = {}
    unanswered: LinkError = TimedOut(f"No answer to {method} in {timeout:g} s.")
    redis: Any = live.redis()
    try:
        pipeline = redis.pipeline(transaction=False)
        for index, (node, body) in enumerate(calls):
            request = Request(method, pack(body), reply_to, index, timeout)
            pipeline.publish(channel_of(node), msgspec.msgpack.encode(request))
        for index, listeners in enumerate(pipeline.execute()):
            if not listeners:
                answers[index] = Unreachable("The node is not connected.")
        # Redis would round a shorter wait to zero, which means for ever.
        while len(answers) < len(calls) and (left := deadline - time.monotonic()) > 0.002:
            if popped := redis.blpop([reply_to], min(left, LONGEST_WAIT_SECONDS)):
                reply = msgspec.msgpack.decode(popped[1], type=Reply)
                answers.setdefault(reply.index, _outcome(reply, type))
    except RedisError:
        unanswered = Unreachable("Redis is unreachable.")
    return [answers.get(index, unanswered) for index in range(len(calls))]


def _outcome(reply: Reply, type: Any) -> Any:
    try:
        return FAILURES[reply.failure](unpack(reply.body, str)) if reply.failure else unpack(reply.body, type)
    except Refused as error:
        return error
