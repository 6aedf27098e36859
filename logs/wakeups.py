"""Tells web processes of new lines and revoked keys, so that they can wake or end their followers."""

import time
from uuid import UUID

from django.db import transaction

from core import live

GROUP = "logs"
# After a wake-up that nobody heard, a writer sends none for this long. So a new listener waits as long.
UNHEARD_SECONDS = 0.05

_silent_until = 0.0


def lines_added(heads: dict[int, int]) -> None:
    def send() -> None:
        global _silent_until
        if (now := time.monotonic()) >= _silent_until:
            message = {"type": "lines", "logs": list(heads), "heads": list(heads.values())}
            if live.publish_now(GROUP, message) == 0:
                _silent_until = now + UNHEARD_SECONDS

    transaction.on_commit(send)


def end_followers(log_id: int) -> None:
    live.publish(GROUP, {"type": "lines", "logs": [log_id], "heads": [None]})


def key_revoked(key_id: UUID) -> None:
    live.publish(GROUP, {"type": "revoked", "key": str(key_id)})
