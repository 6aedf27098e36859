"""Finds the parts that may hold a query's lines: batches, and row groups of blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from core.errors import Unavailable
from logs import archive, blocks, schema, sketch, sql, times
from logs.filters import LogFilter
from logs.windows import Window

BATCH = -1
# Batches this small and this near the end come with the listing, which saves a follower one query.
_INLINE_BYTES, _INLINE_LINES = 8192, 256
# Each probe is a read in each block. So many come with the listing, and rule out most blocks for the others.
_FIRST_PROBES = 6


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
    # As in `blocks.GROUP`.
    columns: int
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
        SELECT log_id, id, {BATCH}, first_ts, last_ts, first_seq, last_seq, lines, raw_bytes, -1, kept,
            first_received, '', CASE WHEN %(inline)s AND stored_bytes <= {_INLINE_BYTES}
                AND first_seq > wanted.ceiling - {_INLINE_LINES} THEN data END, NULL::bytea
        FROM logs_batch WHERE {_WANTED}
        UNION ALL
        SELECT log_id, id, 0, 0, 0, 0, 0, 0, 0, 0, kept, first_received, file, groups, {{pages}}
        FROM logs_block WHERE {_WANTED}
    ) piece
"""
_PAGES = "SELECT id, {pages} FROM logs_block WHERE id = ANY(%(ids)s::bigint[])"


def find(
    windows: Sequence[Window], wanted: LogFilter, since: int = 0, until: int = times.LATEST
) -> list[Part]:
    """`since` and `until` narrow the filter's own times. Both are included."""
    if not windows:
        return []
    since = max(since, wanted.since or 0)
    until = until if wanted.until is None else min(until, wanted.until - 1)
    found = _probing(
        _LIST,
        wanted.probes[:_FIRST_PROBES],
        {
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


def _probing(query: str, probes: Sequence[sketch.Probe], parameters: dict[str, Any]) -> list[tuple[Any, ...]]:
    hashes = sql.array(sketch.page_hashes(probes))
    return sql.rows(query.format(pages=sketch.pages_sql(len(probes))), parameters | {"probes": hashes})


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
    widths = groups["sketch_bytes"].astype(np.int64)
    if wanted.probes:
        useful &= sketch.may_hold(wanted.probes[:_FIRST_PROBES], pages, owners, widths)
    if (others := wanted.probes[_FIRST_PROBES:]) and useful.any():
        left = np.unique(owners[useful])
        ids, asked = [stored[at][1] for at in left.tolist()], np.isin(owners, left)
        more = dict(_probing(_PAGES, others, {"ids": sql.array(ids)}))
        # If one has gone meanwhile, reading it will say so.
        if len(more) == len(ids):
            places = left.searchsorted(owners[asked])
            useful[asked] &= sketch.may_hold(others, [more[id] for id in ids], places, widths[asked])
    numbers = np.arange(len(groups)) - (np.cumsum(counts) - counts)[owners]
    chosen = zip(owners[useful].tolist(), numbers[useful].tolist(), groups[useful].tolist(), strict=True)
    return [Part._make((*stored[at][:2], n, *zone[:7], *stored[at][10:13], None)) for at, n, zone in chosen]


def fetch(table: str, ids: list[int]) -> list[tuple[Any, ...]]:
    found = sql.rows(
        f"SELECT id, data FROM {table} WHERE id = ANY(%(ids)s::bigint[])", {"ids": sql.array(ids)}
    )
    if len(found) < len(ids) or not all(data for _, data in found):
        raise Moved
    return found


def open_blocks(files: dict[int, str]) -> dict[int, blocks.File]:
    """Takes each block's id, and its file or nothing."""
    unsealed = [id for id, file in files.items() if not file]
    opened = {id: blocks.File(data) for id, data in (fetch("logs_block", unsealed) if unsealed else ())}
    return opened | {id: _open_sealed(id, file) for id, file in files.items() if file}


def _open_sealed(id: int, file: str) -> blocks.File:
    try:
        return blocks.File(archive.open_file(file))
    except FileNotFoundError:
        if sql.rows("SELECT 1 FROM logs_block WHERE id = %(id)s", {"id": id}):
            raise Unavailable(f"The block {file} is missing from long-term storage.") from None
        raise Moved from None
