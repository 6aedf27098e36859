"""What long-lived streams need: wake-ups between processes, and brief use of the database."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from channels.db import DatabaseSyncToAsync
from channels.layers import get_channel_layer
from django.conf import settings
from django.db import transaction
from redis import Redis, RedisError

logger = logging.getLogger(__name__)


@cache
def redis() -> Redis:
    """For locks, counters and caches only: Redis may be flushed at any time."""
    return Redis.from_url(settings.REDIS_URL, socket_timeout=3, socket_connect_timeout=3)


def channel_layer() -> Any:
    return get_channel_layer()


def publish(group: str, message: dict[str, Any]) -> None:
    """Tells a channel group, once the current transaction commits. Listeners must survive a lost one."""
    transaction.on_commit(partial(publish_now, group, message))


def publish_now(group: str, message: dict[str, Any]) -> int | None:
    """Returns how many processes heard it, if that is known."""
    try:
        # What `group_send` does, without an event loop and the two changes of thread to reach it.
        return redis().publish(f"asgi__group__{group}", channel_layer().serialize(message))
    except RedisError, OSError:
        logger.warning("Redis is unreachable, so %s was not woken.", group)
        return None


async def in_database[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs ORM code from a coroutine, and gives its connection back to the pool."""
    return await DatabaseSyncToAsync(function, thread_sensitive=False)(*args, **kwargs)
