"""The sample store: plain rows for the last hour, and compressed blocks for the rest of the week."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any
from uuid import UUID

import msgspec
from django.db import connection, transaction
from django.db.models import Exists, OuterRef, QuerySet

from core.models import Allocation, Session
from telemetry.models import RecentSample, SampleBlock
from telemetry.providers.reading import now_ms
from telemetry.tables import hold

RETENTION_SECONDS = 7 * 24 * 3600
PACK_AFTER_MS = 3600 * 1000
# These two bound the memory and the length of one transaction.
PACK_SESSIONS = 100
EXPIRE_BLOCKS = 5000
BLOCK_VERSION = 1


class UnreadableBlock(Exception):
    pass


class Sample(msgspec.Struct, array_like=True, gc=False):
    """The order of these fields is the order of a block's columns."""

    resolved_ms: int
    # When its compute started, by Core's clock. Null marks a sample that was unavailable.
    started_ns: int | None = None
    # The interval that ends here, for a provider with a counter.
    cpu_used_us: int | None = None
    cpu_elapsed_us: int | None = None
    # For a provider that measures the share itself.
    cpu_ratio: float | None = None
    capacity_cores: float | None = None
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    # The peak since the sample before, where it was above `memory_bytes`.
    memory_spike_bytes: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


COLUMNS = ", ".join(Sample.__struct_fields__)
_FLOATS = [name in ("cpu_ratio", "capacity_cores") for name in Sample.__struct_fields__]
_TIME = attrgetter("resolved_ms")


def append(samples: Iterable[tuple[UUID, UUID | None, Sample]]) -> None:
    """Each comes with the ids of its session and allocation."""
    statement = f"COPY telemetry_recentsample (session_id, allocation_id, {COLUMNS}) FROM STDIN"
    with connection.cursor() as cursor, connection.wrap_database_errors, cursor.copy(statement) as copy:
        for session_id, allocation_id, sample in samples:
            copy.write_row((session_id, allocation_id, *msgspec.structs.astuple(sample)))


def read(session: Session, start_ms: int, end_ms: int) -> dict[UUID | None, list[Sample]]:
    """A session's samples in a half-open range, by allocation and in time order."""
    with connection.cursor() as cursor:
        # One statement sees one snapshot, so packing can neither hide a sample nor double it.
        cursor.execute(
            f"""
            SELECT allocation_id, NULL::smallint, NULL::bytea, {COLUMNS} FROM telemetry_recentsample
            WHERE session_id = %(session)s AND resolved_ms >= %(start)s AND resolved_ms < %(end)s
            UNION ALL
            SELECT allocation_id, version, data {", NULL" * len(_FLOATS)} FROM telemetry_sampleblock
            WHERE session_id = %(session)s AND last_ms >= %(start)s AND first_ms < %(end)s
            """,
            {"session": session.id, "start": start_ms, "end": end_ms},
        )
        rows = cursor.fetchall()
    found: dict[UUID | None, list[Sample]] = defaultdict(list)
    for allocation_id, version, data, *fields in rows:
        samples = [Sample(*fields)] if data is None else decode(version, data)
        found[allocation_id] += [sample for sample in samples if start_ms <= sample.resolved_ms < end_ms]
    return {allocation_id: sorted(samples, key=_TIME) for allocation_id, samples in found.items() if samples}


def encode(samples: Sequence[Sample]) -> bytes:
    """zlib over a MessagePack array of columns. An integer is stored as its difference from the last one."""
    columns = zip(*map(msgspec.structs.astuple, samples), strict=True)
    packed = [
        column if floats else _differences(column) for column, floats in zip(columns, _FLOATS, strict=True)
    ]
    return zlib.compress(msgspec.msgpack.encode(packed))


def decode(version: int, data: bytes) -> list[Sample]:
    if version != BLOCK_VERSION:
        raise UnreadableBlock(f"A block of samples has version {version}, which a later Sandscope wrote.")
    try:
        packed = msgspec.msgpack.decode(zlib.decompress(data))
    except zlib.error, msgspec.DecodeError:
        raise UnreadableBlock("A block of samples is damaged.") from None
    columns = [column if floats else _totals(column) for column, floats in zip(packed, _FLOATS, strict=True)]
    return list(map(Sample, *columns, strict=True))


def block_of(session_id: UUID, allocation_id: UUID | None, samples: Sequence[Sample]) -> SampleBlock:
    return SampleBlock(
        session_id=session_id,
        allocation_id=allocation_id,
        first_ms=samples[0].resolved_ms,
        last_ms=samples[-1].resolved_ms,
        version=BLOCK_VERSION,
        data=encode(samples),
    )


def pack() -> None:
    """Packs the rows of every session whose oldest row is an hour old."""
    old = RecentSample.objects.filter(resolved_ms__lt=now_ms() - PACK_AFTER_MS)
    due = list(old.values_list("session_id", flat=True).distinct())
    for offset in range(0, len(due), PACK_SESSIONS):
        _pack_sessions(due[offset : offset + PACK_SESSIONS])


def expire() -> None:
    expired = SampleBlock.objects.filter(last_ms__lt=now_ms() - RETENTION_SECONDS * 1000)
    while SampleBlock.objects.filter(id__in=expired.values("id")[:EXPIRE_BLOCKS]).delete()[0]:
        pass


def move(allocation: Allocation, source: Session) -> None:
    """Gives an allocation's samples to its new session."""
    for model in (RecentSample, SampleBlock):
        model.objects.filter(session=source, allocation_id=allocation.id).update(session=allocation.session)


def with_samples(sessions: QuerySet[Session]) -> list[UUID]:
    recent = Exists(RecentSample.objects.filter(session=OuterRef("pk")))
    packed = Exists(SampleBlock.objects.filter(session=OuterRef("pk")))
    return list(sessions.filter(recent | packed).values_list("id", flat=True))


@transaction.atomic
def _pack_sessions(session_ids: list[UUID]) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            WITH taken AS (DELETE FROM telemetry_recentsample WHERE session_id = ANY(%s) RETURNING *)
            SELECT session_id, allocation_id, json_agg(json_build_array({COLUMNS}) ORDER BY resolved_ms)::text
            FROM taken GROUP BY session_id, allocation_id
            """,
            [list(hold(Session, session_ids))],
        )
        groups = cursor.fetchall()
    SampleBlock.objects.bulk_create(
        block_of(session_id, allocation_id, msgspec.json.decode(rows, type=list[Sample]))
        for session_id, allocation_id, rows in groups
    )


def _differences(column: Sequence[int | None]) -> list[int | None]:
    differences: list[int | None] = []
    last = 0
    for value in column:
        differences.append(None if value is None else value - last)
        last = last if value is None else value
    return differences


def _totals(column: list[Any]) -> Iterable[int | None]:
    if None not in column:
        return accumulate(column)
    total = 0
    return [None if difference is None else (total := total + difference) for difference in column]
