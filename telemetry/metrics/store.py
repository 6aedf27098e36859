"""Writing figures, folding them into minutes and hours, and reading them back."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

import msgspec
from django.db import IntegrityError, connection, transaction

from core.models import App
from logs import sql
from telemetry.metrics.figures import Figures
from telemetry.metrics.models import FORMAT, Fresh, Noted, Tally
lazy from telemetry.metrics import counting

MINUTE, HOUR = 60, 3600
KEPT_SECONDS = {MINUTE: 24 * HOUR, HOUR: 30 * 24 * HOUR}
# Rows of each sort in one transaction of the fold.
FOLD_BATCH = 1000
# Noted requests that are counted at once, in about 50 ms. A read that finds more than this folds them first.
COUNT_BYTES = 8 * 2**20

# An app, and the start of a bucket in Unix seconds.
Bucket = tuple[UUID, int]

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Figures).decode

_FRESH, _NOTED, _TALLY, _APP = (model._meta.db_table for model in (Fresh, Noted, Tally, App))
_ENTRIES = "unnest(fresh.app_ids, fresh.starts, fresh.figures) AS entry (app_id, start, figures)"
_RECORD = f"""
    INSERT INTO {_FRESH} (format, app_ids, starts, figures)
    VALUES ({FORMAT}, %(apps)b::uuid[], %(starts)b::bigint[], %(figures)b::bytea[])
"""
_NOTE = f"""
    INSERT INTO {_NOTED} (format, app_ids, requests) VALUES ({FORMAT}, %(noted_apps)s::uuid[], %(noted)b)
"""
# About what a row takes once it is read.
_SIZE = "octet_length(requests) + 3 * pg_column_size(app_ids) + 500"
_WAITING = f"SELECT (SELECT max(id) FROM {_FRESH}), max(id), coalesce(sum({_SIZE}), 0) FROM {_NOTED}"
_TAKE = f"""
    WITH fresh AS (
        DELETE FROM {_FRESH}
        WHERE id IN (SELECT id FROM {_FRESH} WHERE id <= %s ORDER BY id LIMIT {FOLD_BATCH})
        RETURNING *
    ), next AS (
        SELECT id, sum({_SIZE}) OVER (ORDER BY id) - ({_SIZE}) AS before
        FROM {_NOTED} WHERE id <= %s ORDER BY id LIMIT {FOLD_BATCH}
    ), noted AS (
        DELETE FROM {_NOTED} WHERE id IN (SELECT id FROM next WHERE before < {COUNT_BYTES}) RETURNING *
    )
    SELECT entry.*, NULL FROM fresh, {_ENTRIES}
    UNION ALL SELECT NULL, NULL, requests, array_to_string(app_ids, ',') FROM noted
"""
_TALLIES = f"""
    SELECT app_id, start, figures, NULL FROM {_TALLY}
    JOIN unnest(%(apps)b::uuid[], %(starts)b::bigint[]) AS wanted (app_id, start) USING (app_id, start)
    WHERE width = %(width)s
"""
_SAVE = f"""
    INSERT INTO {_TALLY} (format, app_id, start, figures, width)
    SELECT {FORMAT}, *, %(width)s
    FROM unnest(%(apps)b::uuid[], %(starts)b::bigint[], %(figures)b::bytea[]) AS new (app_id)
    WHERE app_id IN (SELECT id FROM {_APP})
    ON CONFLICT (app_id, width, start) DO UPDATE SET figures = excluded.figures
"""
# One query, so that a fold cannot be half seen.
_READ = f"""
    SELECT app_id, start, figures, NULL FROM {_TALLY}
    WHERE app_id = ANY(%(apps)b::uuid[]) AND width = %(width)s AND start >= %(start)s
    UNION ALL
    SELECT entry.*, NULL FROM {_FRESH} AS fresh, {_ENTRIES}
    WHERE fresh.app_ids && %(apps)b::uuid[] AND entry.app_id = ANY(%(apps)b::uuid[])
        AND entry.start >= %(start)s
    UNION ALL
    SELECT NULL, NULL, requests, array_to_string(app_ids, ',') FROM {_NOTED} WHERE app_ids && %(apps)b::uuid[]
"""


def floor(seconds: float, width: int) -> int:
    return int(seconds // width) * width


def oldest_kept(width: int) -> int:
    return floor(time.time() - KEPT_SECONDS[width], width)


def _keys(buckets: Collection[Bucket]) -> dict[str, Any]:
    return {"apps": [app_id for app_id, _ in buckets], "starts": [at // MINUTE * MINUTE for _, at in buckets]}


def _columns(figures: Mapping[Bucket, Figures]) -> dict[str, Any]:
    return _keys(figures) | {"figures": [*map(_encode, figures.values())]}


def record(figures: Mapping[Bucket, Figures]) -> None:
    """One insert, which waits for no other writer. A time anywhere in a minute stands for that minute."""
    if figures:
        sql.rows(_RECORD, _columns(figures))


def noting(app_ids: Iterable[UUID | None], requests: bytes) -> sql.Statement:
    return sql.Statement(_NOTE, {"noted_apps": sql.array(app_ids), "noted": requests})


def read(app_ids: list[UUID], width: int, start: float) -> dict[Bucket, Figures]:
    """The buckets from the one that holds `start` on."""
    if not connection.in_atomic_block and sql.rows(_WAITING)[0][2] > COUNT_BYTES:
        # An app may be deleted meanwhile.
        with suppress(IntegrityError):
            fold()
    first = floor(start, width)
    rows = sql.rows(_READ, {"apps": app_ids, "width": width, "start": first})
    found = _decoded(rows, set(map(str, app_ids)))
    return _merged((entry for entry in found if entry[0][1] >= first), width)


def _decoded(rows: list[Any], only: set[str] | None = None) -> list[tuple[Bucket, Figures]]:
    """A row is an app, a start and figures, or else noted requests and their apps."""
    found = [((app_id, start), _decode(data)) for app_id, start, data, apps in rows if apps is None]
    if noted := [(apps.split(","), data) for _, _, data, apps in rows if apps is not None]:
        found += counting.count_requests(noted, only).items()
    return found


def _merged(entries: Iterable[tuple[Bucket, Figures]], width: int) -> dict[Bucket, Figures]:
    """It adds to the first entry of each bucket."""
    merged: dict[Bucket, Figures] = {}
    for (app_id, start), figures in entries:
        if (total := merged.setdefault((app_id, start // width * width), figures)) is not figures:
            total.add(figures)
    return merged


def fold() -> None:
    """Takes only what was there when it began, so it ends however fast writers are."""
    [(last_fresh, last_noted, _)] = sql.rows(_WAITING)
    while (last_fresh or last_noted) and _fold_some(last_fresh or 0, last_noted or 0):
        pass


@transaction.atomic
def _fold_some(last_fresh: int, last_noted: int) -> bool:
    sql.rows("SELECT pg_advisory_xact_lock(hashtext('telemetry.metrics.fold'))")
    taken = sql.rows(_TAKE, [last_fresh, last_noted])
    added = _decoded(taken)
    for width in KEPT_SECONDS if added else ():
        buckets = {(app_id, start // width * width) for (app_id, start), _ in added}
        totals = dict(_decoded(sql.rows(_TALLIES, _keys(buckets) | {"width": width})))
        empty = [(bucket, Figures()) for bucket in buckets - totals.keys()]
        sql.rows(_SAVE, _columns(_merged([*totals.items(), *empty, *added], width)) | {"width": width})
    return bool(taken)


def expire() -> None:
    for width in KEPT_SECONDS:
        Tally.objects.filter(width=width, start__lt=oldest_kept(width)).delete()
