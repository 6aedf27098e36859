"""The limit on an account's followers, held across web processes.

Each follower has a short lease in Redis, which its process renews. So a crash frees its places, and a
flushed Redis is filled again.
"""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from redis import RedisError

from core import live
from core.errors import TooMany
from core.models import Account

LEASE_SECONDS = 15
# Operators do not use up the places of the account that they look into.
MAX_OPERATOR_FOLLOWERS = 1000

_CLAIM = """
    redis.call('zremrangebyscore', KEYS[1], '-inf', ARGV[1])
    if redis.call('zcard', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
    return redis.call('zadd', KEYS[1], ARGV[3], ARGV[4])
"""


@dataclass(frozen=True)
class Place:
    pool: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


def claim(account: Account | None) -> Place:
    """None stands for the operators."""
    limit = account.plan.max_followers if account else MAX_OPERATOR_FOLLOWERS
    place, now = Place(f"logs:followers:{account.id if account else 'operators'}"), time.time()
    if not live.redis().eval(_CLAIM, 1, place.pool, now, limit, now + LEASE_SECONDS, place.id):
        raise TooMany(f"At most {limit} readers may follow logs at once.", code="too_many_followers")
    return place


def renew(places: Iterable[Place]) -> None:
    renewals = live.redis().pipeline(transaction=False)
    for place in places:
        renewals.zadd(place.pool, {place.id: time.time() + LEASE_SECONDS})
    with suppress(RedisError):
        renewals.execute()


def release(place: Place) -> None:
    with suppress(RedisError):
        live.redis().zrem(place.pool, place.id)
