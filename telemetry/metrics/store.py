"""Writing figures, folding them into minutes and hours, and reading them back."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from uuid import UUID

import msgspec
from django.db import connection, transaction
from django.db.models import QuerySet

from telemetry.metrics.figures import Figures
from telemetry.metrics.models import Tally

MINUTE, HOUR = 60, 3600
KEPT_SECONDS = {MINUTE: 24 * HOUR, HOUR: 30 * 24 * HOUR}
# Bounds one transaction of the fold.
FOLD_BATCH = 5000

# An app, and the start of a bucket in Unix seconds.
Bucket = tuple[UUID, int]

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Figures).decode


def floor(seconds: float, width: int) -> int:
    return int(seconds // width) * width


def oldest_kept(width: int) -> int:
    return floor(time.time() - KEPT_SECONDS[width], width)


def record(figures: Mapping[Bucket, Figures]) -> None:
    """One insert, which waits for no other writer. A time anywhere in a minute stands for that minute."""
    Tally.objects.bulk_create(
        Tally(app_id=app_id, start=floor(at, MINUTE), figures=_encode(added))
        for (app_id, at), added in figures.items()
    )


def read(
    tallies: QuerySet[Tally], width: int, start: float, end: float | None = None
) -> dict[Bucket, Figures]:
    """The buckets from the one that holds `start` up to `end`. One query, so a fold cannot be half seen."""
    rows = tallies.filter(width__in=[Tally.Width.FRESH, width], start__gte=floor(start, width))
    if end is not None:
        rows = rows.filter(start__lt=-floor(-end, width))
    return _merge(rows.values_list("app_id", "start", "figures"), width)


def _merge(rows: Iterable[tuple[UUID, int, bytes | memoryview]], width: int) -> dict[Bucket, Figures]:
    merged: dict[Bucket, Figures] = {}
    for app_id, start, encoded in rows:
        figures = _decode(encoded)
        if (total := merged.setdefault((app_id, floor(start, width)), figures)) is not figures:
            total.add(figures)
    return merged


def fold() -> None:
    while _fold_batch() == FOLD_BATCH:
        pass
    for width in KEPT_SECONDS:
        Tally.objects.filter(width=width, start__lt=oldest_kept(width)).delete()


@transaction.atomic
def _fold_batch() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(hashtext('telemetry.metrics.fold'))")
        if not cursor.fetchone()[0]:
            return 0
    columns = ("id", "app_id", "start", "figures")
    fresh = list(Tally.objects.filter(width=Tally.Width.FRESH).values_list(*columns)[:FOLD_BATCH])
    replaced, folded = [row[0] for row in fresh], []
    for width in KEPT_SECONDS:
        starts: dict[UUID, set[int]] = defaultdict(set)
        for _, app_id, start, _ in fresh:
            starts[app_id].add(floor(start, width))
        nearby = Tally.objects.filter(width=width, app__in=starts, start__in=set().union(*starts.values()))
        earlier = [row for row in nearby.values_list(*columns) if row[2] in starts[row[1]]]
        replaced += [row[0] for row in earlier]
        folded += [
            Tally(app_id=app_id, width=width, start=start, figures=_encode(figures))
            for (app_id, start), figures in _merge((row[1:] for row in earlier + fresh), width).items()
        ]
    Tally.objects.filter(id__in=replaced).delete()
    Tally.objects.bulk_create(folded)
    return len(fresh)
