"""Which of a log's lines a read may see: a range of sequence numbers, less what is deleted or expired."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from core.models import Key
from logs import catalog, sql, times

# How long lines stay when they are not kept for good.
BRIEF_STAY = times.HOUR


class Hidden(NamedTuple):
    """One deletion: lines before a time, up to a sequence number, and if given, one instance's output."""

    before: int
    through: int
    instance: str | None = None


class Window(NamedTuple):
    log: int
    # Lines are seen from above the floor up to the ceiling.
    floor: int
    ceiling: int
    hidden: tuple[Hidden, ...]
    evicted_through: int
    # Lines received before these times have expired: those kept for good, and the others.
    kept_since: int
    brief_since: int

    def expiry(self, kept: bool) -> int:
        return self.kept_since if kept else self.brief_since


_WINDOWS = f"""
    SELECT log.id, log.head, nullif(log.hidden, '[]'), log.evicted_through, {sql.RETENTION_DAYS}
    FROM {sql.LOG_TO_PLAN} WHERE {{}}
"""
_BY_ID, _BY_NAME = map(_WINDOWS.format, ("log.id = ANY(%s::bigint[])", catalog.KEYS_APP))


def current(log_ids: Iterable[int]) -> list[Window]:
    """All that each log holds now. A log that has been deleted is left out."""
    return _from_rows(sql.rows(_BY_ID, [sql.array(log_ids)]))


def with_key(secret: str, app: str) -> tuple[Key | None, Window | None]:
    """A key, and what its project's app holds now if that has a log."""
    key, row = catalog.key_and(secret, app, _BY_NAME)
    return key, _from_rows([row])[0] if row else None


def _from_rows(rows: list[tuple[Any, ...]]) -> list[Window]:
    now = time.time_ns()
    return [
        Window(
            id,
            0,
            head,
            tuple(Hidden(**deletion) for deletion in hidden or ()),
            evicted_through,
            max(now - days * times.DAY, 0),
            now - BRIEF_STAY,
        )
        for id, head, hidden, evicted_through, days in rows
    ]
