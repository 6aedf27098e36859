"""Reading a log, or searching several. Whoever shows these lines to an operator audits that first."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from core.errors import NotFound
from logs import cursors, scan, times, windows
from logs.cursors import Cursor, Position
from logs.filters import LogFilter
from logs.models import Log
from logs.reader import KEY_COLUMNS, SHOWN_COLUMNS
from logs.rendering import Chunk
from logs.windows import Window

__all__ = ["LogFilter", "Reading", "around", "count", "read", "search", "search_chunks", "tail"]

# By log: the fields that say where its lines are from.
Labels = dict[int, dict[str, str]]

DEFAULT_LIMIT = 1000
MAX_LIMIT = 100_000
EVERYTHING = LogFilter()
# A longer tail is not held in memory: its start is found first, and it is then read forwards.
_SHORT_TAIL = 1000


def window_of(log_id: int) -> Window:
    found = windows.current([log_id])
    if not found:
        raise NotFound("This log has been deleted.")
    return found[0]


class Reading:
    """Reads of one log as it is now."""

    def __init__(self, log_id: int, wanted: LogFilter = EVERYTHING, window: Window | None = None) -> None:
        self.window, self.wanted = window or window_of(log_id), wanted
        self.log, self.head = log_id, self.window.ceiling

    def cursor(self, text: str, param: str = "cursor") -> Cursor:
        return cursors.parse_cursor(text, self.log, self.head, param)

    @property
    def start(self) -> Cursor:
        return Cursor(self.log, 0, 0)

    @property
    def end(self) -> Cursor:
        return Cursor(self.log, self.head, self.head)

    def after(self, cursor: Cursor, limit: int) -> Iterator[Chunk]:
        """The rest of the cursor's snapshot in time order, and then the lines that came since."""
        for snapshot in (cursor, Cursor(self.log, cursor.ceiling, self.head)):
            if snapshot.floor < snapshot.ceiling:
                window = self.window._replace(floor=snapshot.floor, ceiling=snapshot.ceiling)
                for table in scan.scan([window], self.wanted, limit=limit, after=snapshot.position):
                    limit -= len(table)
                    yield Chunk(table, snapshot.prefix)

    def last(self, count: int, before: Position | None = None) -> Iterator[Chunk]:
        return self._chunks(_last([self.window], self.wanted, count, before))

    def around(self, middle: Position, count: int) -> Iterator[Chunk]:
        """The line at a position, with up to `count` on each side."""
        yield from self.last(count, middle)
        start = (middle[0], middle[1], middle[2] - 1)
        yield from self._chunks(scan.scan([self.window], self.wanted, limit=count + 1, after=start))

    def _chunks(self, tables: Iterable[pa.Table]) -> Iterator[Chunk]:
        return (Chunk(table, Cursor(self.log, 0, self.head).prefix) for table in tables)


def _last(
    seen: Sequence[Window], wanted: LogFilter, count: int, before: Position | None
) -> Iterator[pa.Table]:
    """The last matches before a position, oldest first."""
    names = SHOWN_COLUMNS if count <= _SHORT_TAIL else KEY_COLUMNS
    newest_first = list(scan.scan(seen, wanted, limit=count, after=before, backward=True, names=names))
    if not newest_first:
        return
    if count <= _SHORT_TAIL:
        yield pa.concat_tables(newest_first)[::-1]
        return
    ts, log, seq = scan.position(newest_first[-1], -1)
    yield from scan.scan(seen, wanted, limit=sum(map(len, newest_first)), after=(ts, log, seq - 1))


def labels_of(logs: Iterable[Log]) -> Labels:
    return {
        log.id: {"app": log.app.name} if log.app else {"session": str(log.session_id), "command": log.command}
        for log in logs
    }


def search_chunks(
    labels: Labels,
    wanted: LogFilter,
    *,
    cursor: str | None = None,
    limit: int = DEFAULT_LIMIT,
    tail: int | None = None,
    before: str | None = None,
) -> Iterator[Chunk]:
    """Each line says which `app`, or which `session` and `command`, it is from."""
    after = cursors.parse_search_cursor(cursor) if cursor else None
    end = cursors.parse_search_cursor(before, "before") if before else None
    seen = [window for window in windows.current(labels) if window.ceiling]
    if tail is not None and not after:
        tables = _last(seen, wanted, tail, end)
    else:
        tables = scan.scan(seen, wanted, limit=limit, after=after)
    return (Chunk(table, cursors.SEARCH_PREFIX, labels) for table in tables)


def _dicts(chunks: Iterable[Chunk]) -> list[dict[str, Any]]:
    return [line for chunk in chunks for line in chunk.dicts()]


def read(
    log: Log, wanted: LogFilter = EVERYTHING, cursor: str | None = None, limit: int = DEFAULT_LIMIT
) -> list[dict[str, Any]]:
    reading = Reading(log.id, wanted)
    return _dicts(reading.after(reading.cursor(cursor) if cursor else reading.start, limit))


def tail(
    log: Log, wanted: LogFilter = EVERYTHING, n: int = 100, before: str | None = None
) -> list[dict[str, Any]]:
    reading = Reading(log.id, wanted)
    return _dicts(reading.last(n, reading.cursor(before, "before").position if before else None))


def around(log: Log, cursor: str, n: int = 50) -> list[dict[str, Any]]:
    reading = Reading(log.id)
    return _dicts(reading.around(cursors.parse_position(cursor, log.id, reading.head, "around"), n))


def search(logs: Sequence[Log], wanted: LogFilter = EVERYTHING, **paging: Any) -> list[dict[str, Any]]:
    return _dicts(search_chunks(labels_of(logs), wanted, **paging))


def count(log: Log, wanted: LogFilter = EVERYTHING, *, after_seq: int = 0) -> int:
    window = window_of(log.id)._replace(floor=after_seq)
    return sum(map(len, scan.scan([window], wanted, limit=times.LATEST, names=KEY_COLUMNS)))
