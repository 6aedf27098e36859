"""Lists and reads the parts that may hold a query's lines: batches, and row groups of blocks."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from core.errors import Unavailable
from logs import archive, batches, blocks, schema, sketch, sql, times
from logs.filters import LogFilter
from logs.windows import Hidden, Window

# Lines as read have the id of their log too.
ALL_COLUMNS = tuple(schema.STORED.names)
KEY_COLUMNS = ("ts", "seq")
BATCH = -1
# Batches this small and this near the end come with the listing, which saves a follower one query.
_INLINE_BYTES, _INLINE_LINES = 8192, 256
_OPEN_FILES = 4


class Moved(Exception):
    """Compaction or deletion replaced a part after it was listed. List again."""


class Part(NamedTuple):
    log: int
    id: int
    # The row group's number, or `BATCH`.
    group: int
    first_ts: int
    last_ts: int
    first_seq: int
    last_seq: int
    lines: int
    raw_bytes: int
    kept: bool
    first_received: int
    file: str
    data: bytes | None


_WANTED = """
    log_id = wanted.log AND last_seq > wanted.floor AND first_seq <= wanted.ceiling
    AND last_ts >= %(since)s::bigint AND first_ts <= %(until)s::bigint
    AND last_received >= CASE WHEN kept THEN wanted.kept_since ELSE %(brief_since)s::bigint END
"""
# One statement, so that it sees each line in exactly one piece whatever compaction does.
_LIST = f"""
    SELECT piece.* FROM unnest(
        %(log)s::bigint[], %(floor)s::bigint[], %(ceiling)s::bigint[], %(kept_since)s::bigint[]
    ) AS wanted (log, floor, ceiling, kept_since), LATERAL (
        SELECT log_id, id, {BATCH}, first_ts, last_ts, first_seq, last_seq, lines, raw_bytes, kept,
            first_received, '', CASE WHEN %(inline)s AND stored_bytes <= {_INLINE_BYTES}
                AND first_seq > wanted.ceiling - {_INLINE_LINES} THEN data END, NULL::bytea
        FROM logs_batch WHERE {_WANTED}
        UNION ALL
        SELECT log_id, id, 0, 0, 0, 0, 0, 0, 0, kept, first_received, file, groups, {{pages}}
        FROM logs_block WHERE {_WANTED}
    ) piece
"""


def find(
    windows: Sequence[Window], wanted: LogFilter, since: int = 0, until: int = times.LATEST
) -> list[Part]:
    """`since` and `until` narrow the filter's own times. Both are included."""
    if not windows:
        return []
    since = max(since, wanted.since or 0)
    until = until if wanted.until is None else min(until, wanted.until - 1)
    found = sql.rows(
        _LIST.format(pages=sketch.pages_sql(len(wanted.probes))),
        {
            "probes": sql.array(sketch.page_hashes(wanted.probes)),
            **{
                name: sql.array(getattr(w, name) for w in windows)
                for name in ("log", "floor", "ceiling", "kept_since")
            },
            "brief_since": windows[0].brief_since,
            "since": since,
            "until": until,
            "inline": len(windows) == 1,
        },
    )
    parts = [Part._make(row[:-1]) for row in found if row[2] == BATCH]
    if stored := [row for row in found if row[2] != BATCH]:
        parts += _row_groups(stored, {window.log: window for window in windows}, wanted, since, until)
    return parts


def _row_groups(
    stored: list[tuple[Any, ...]], windows: dict[int, Window], wanted: LogFilter, since: int, until: int
) -> list[Part]:
    *_, zone_maps, pages = zip(*stored, strict=True)
    groups = np.frombuffer(b"".join(zone_maps), blocks.GROUP)
    counts = np.array([len(zones) for zones in zone_maps]) // blocks.GROUP.itemsize
    owners = np.repeat(np.arange(len(stored)), counts)
    floors, ceilings = np.array([windows[row[0]][1:3] for row in stored])[owners].T
    useful = (groups["last_ts"] >= since) & (groups["first_ts"] <= until)
    useful &= (groups["last_seq"] > floors) & (groups["first_seq"] <= ceilings)
    if wanted.kinds:
        useful &= groups["kinds"] & sum(1 << schema.KINDS.index(kind) for kind in wanted.kinds) != 0
    if wanted.status is not None:
        useful &= groups["max_status"] >= wanted.status.start
    if wanted.probes:
        useful &= sketch.may_hold(wanted.probes, pages, owners, groups["sketch_bytes"].astype(np.int64))
    numbers = np.arange(len(groups)) - (np.cumsum(counts) - counts)[owners]
    chosen = zip(owners[useful].tolist(), numbers[useful].tolist(), groups[useful].tolist(), strict=True)
    return [Part(*stored[at][:2], number, *zone[:6], *stored[at][9:12], None) for at, number, zone in chosen]


def deleted(hidden: Sequence[Hidden], column: Callable[[str], Any]) -> NDArray[np.bool_]:
    stamps, sequence = schema.integers(column("ts")), schema.integers(column("seq"))
    gone = np.zeros(len(stamps), bool)
    for deletion in hidden:
        covered = (stamps < deletion.before) & (sequence <= deletion.through)
        if deletion.instance is not None:
            own = pc.and_(pc.equal(column("instance"), deletion.instance), pc.equal(column("kind"), "output"))
            covered &= schema.flags(own)
        gone |= covered
    return gone


class Reader:
    """Reads the lines that match. It decodes a column only once some line is known to need it."""

    def __init__(
        self, windows: Sequence[Window], wanted: LogFilter, names: Sequence[str] = ALL_COLUMNS
    ) -> None:
        self.windows = {window.log: window for window in windows}
        self.wanted, self.names = wanted, names
        self._files: dict[int, Any] = {}

    def read(self, parts: Sequence[Part], since: int = 0, until: int = times.LATEST) -> list[pa.Table]:
        """In no particular order. Raises `Moved`."""
        fresh = sorted(part for part in parts if part.group == BATCH)
        missing = [part.id for part in fresh if part.data is None]
        data = dict(fetch("logs_batch", missing)) if missing else {}
        tables = []
        for _, same in groupby(fresh, lambda part: (part.log, part.kept)):
            run = list(same)
            stored = [(p.data or data[p.id], p.raw_bytes, p.first_seq, p.first_received) for p in run]
            decoded = batches.decode(stored)
            loaded = {
                name: schema.whole(column) for name, column in zip(ALL_COLUMNS, decoded.columns, strict=True)
            }
            tables.append(self._matching(run, loaded, lambda names: {}, since, until))
        for part in parts:
            if part.group != BATCH:
                file = self._open(part)
                load = lambda names, file=file, part=part: blocks.read(file, [part.group], names)  # noqa: E731
                tables.append(self._matching([part], {}, load, since, until))
        return [table for table in tables if table is not None]

    def _open(self, part: Part) -> Any:
        if part.id not in self._files:
            if len(self._files) >= _OPEN_FILES:
                del self._files[next(iter(self._files))]
            self._files[part.id] = blocks.open_file(block_source(part.id, part.file))
        return self._files[part.id]

    def _matching(
        self,
        run: Sequence[Part],
        loaded: dict[str, pa.Array],
        load: Callable[[list[str]], dict[str, pa.Array]],
        since: int,
        until: int,
    ) -> pa.Table | None:
        def columns(*names: str) -> list[pa.Array]:
            if missing := [name for name in names if name not in loaded]:
                loaded.update(load(missing))
            return [loaded[name] for name in names]

        window, wanted = self.windows[run[0].log], self.wanted
        since = max(since, wanted.since or 0)
        until = until if wanted.until is None else min(until, wanted.until - 1)
        expiry = window.expiry(run[0].kept)
        mask = np.ones(sum(part.lines for part in run), bool)
        for name, low, high, partly in (
            ("ts", since, until, any(p.first_ts < since or p.last_ts > until for p in run)),
            (
                "seq",
                window.floor + 1,
                window.ceiling,
                any(p.first_seq <= window.floor or p.last_seq > window.ceiling for p in run),
            ),
            ("received", expiry, times.LATEST, any(part.first_received < expiry for part in run)),
        ):
            if partly:
                values = schema.integers(columns(name)[0])
                mask &= (values >= low) & (values <= high)
        if window.hidden:
            mask &= ~deleted(window.hidden, lambda name: columns(name)[0])
        for names, test in wanted.tests:
            if mask.any():
                mask &= schema.flags(test(*columns(*names)))
        if not (count := int(np.count_nonzero(mask))):
            return None
        table = pa.Table.from_arrays(columns(*self.names), self.names)
        if count < len(mask):
            table = table.take(np.flatnonzero(mask))
        return table.append_column("log", pa.array(np.full(count, window.log)))


def fetch(table: str, ids: list[int]) -> list[tuple[Any, ...]]:
    found = sql.rows(
        f"SELECT id, data FROM {table} WHERE id = ANY(%(ids)s::bigint[])", {"ids": sql.array(ids)}
    )
    if len(found) < len(ids) or not all(data for _, data in found):
        raise Moved
    return found


def block_source(id: int, file: str) -> pa.NativeFile:
    if not file:
        return pa.BufferReader(fetch("logs_block", [id])[0][1])
    try:
        found = archive.open_file(file)
        return pa.OSFile(found) if isinstance(found, str) else pa.BufferReader(found)
    except FileNotFoundError:
        if sql.rows("SELECT 1 FROM logs_block WHERE id = %(id)s", {"id": id}):
            raise Unavailable(f"The block {file} is missing from long-term storage.") from None
        raise Moved from None
