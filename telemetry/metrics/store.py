"""Writing figures, folding them into minutes and hours, and reading them back."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction

from core.models import App
from logs import sql
from telemetry.metrics.figures import Figures
from telemetry.metrics.models import FORMAT, Fresh, Tally

MINUTE, HOUR = 60, 3600
KEPT_SECONDS = {MINUTE: 24 * HOUR, HOUR: 30 * 24 * HOUR}
# Fresh rows in one transaction of the fold.
FOLD_BATCH = 200

# An app, and the start of a bucket in Unix seconds.
Bucket = tuple[UUID, int]

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Figures).decode

_FRESH, _TALLY, _APP = (model._meta.db_table for model in (Fresh, Tally, App))
_ENTRIES = "unnest(fresh.app_ids, fresh.starts, fresh.figures) AS entry (app_id, start, figures)"
_RECORD = f"""
    INSERT INTO {_FRESH} (format, app_ids, starts, figures)
    VALUES ({FORMAT}, %(apps)b::uuid[], %(starts)b::bigint[], %(figures)b::bytea[])
"""
_TAKE_FRESH = f"""
    WITH fresh AS (
        DELETE FROM {_FRESH} WHERE id IN (SELECT id FROM {_FRESH} ORDER BY id LIMIT {FOLD_BATCH}) RETURNING *
    )
    SELECT entry.* FROM fresh, {_ENTRIES} WHERE entry.app_id IN (SELECT id FROM {_APP})
"""
_TALLIES = f"""
    SELECT app_id, start, figures FROM {_TALLY}
    JOIN unnest(%(apps)b::uuid[], %(starts)b::bigint[]) AS wanted (app_id, start) USING (app_id, start)
    WHERE width = %(width)s
"""
_SAVE = f"""
    INSERT INTO {_TALLY} (format, app_id, start, figures, width)
    SELECT {FORMAT}, *, %(width)s
    FROM unnest(%(apps)b::uuid[], %(starts)b::bigint[], %(figures)b::bytea[])
    ON CONFLICT (app_id, width, start) DO UPDATE SET figures = excluded.figures
"""
# One query, so that a fold cannot be half seen.
_READ = f"""
    SELECT app_id, start, figures FROM {_TALLY}
    WHERE app_id = ANY(%(apps)b::uuid[]) AND width = %(width)s AND start >= %(start)s
    UNION ALL
    SELECT entry.* FROM {_FRESH} AS fresh, {_ENTRIES}
    WHERE fresh.app_ids && %(apps)b::uuid[] AND entry.app_id = ANY(%(apps)b::uuid[])
        AND entry.start >= %(start)s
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


def read(app_ids: list[UUID], width: int, start: float) -> dict[Bucket, Figures]:
    """The buckets from the one that holds `start` on."""
    return _merge(sql.rows(_READ, {"apps": app_ids, "width": width, "start": floor(start, width)}), width)


def _merge(
    rows: Iterable[Any], width: int, merged: dict[Bucket, Figures] | None = None
) -> dict[Bucket, Figures]:
    merged = merged or {}
    for app_id, start, encoded in rows:
        figures = _decode(encoded)
        if (total := merged.setdefault((app_id, start // width * width), figures)) is not figures:
            total.add(figures)
    return merged


def fold() -> None:
    """Takes only what was there when it began, so it ends however fast writers are."""
    for _ in range(0, Fresh.objects.count(), FOLD_BATCH):
        _fold_batch()


@transaction.atomic
def _fold_batch() -> None:
    sql.rows("SELECT pg_advisory_xact_lock(hashtext('telemetry.metrics.fold'))")
    fresh = sql.rows(_TAKE_FRESH)
    for width in KEPT_SECONDS if fresh else ():
        added = _merge(fresh, width)
        earlier = sql.rows(_TALLIES, _keys(added) | {"width": width})
        sql.rows(_SAVE, _columns(_merge(earlier, width, added)) | {"width": width})


def expire() -> None:
    for width in KEPT_SECONDS:
        Tally.objects.filter(width=width, start__lt=oldest_kept(width)).delete()
