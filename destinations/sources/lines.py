"""Apps' lines, in the order in which each log committed them."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from core.models import App
from destinations.backlog import pending_logs
from destinations.models import KINDS, Destination, Feed, LogCursor, Reason
from destinations.sources import Batch, probe_resource, reason_for
from destinations.sources.line_records import write_lines
from logs import ingest, schema, times
from logs.models import Batch as StoredBatch
from logs.models import Block, Log
from logs.sequence import read_after, read_many
from telemetry.otlp.values import write_attributes

NOTICE = "export.dropped"
MAX_LOGS = 1000
MAX_LINES = 30_000
# A line takes about as much as a log record as it does in the store. This leaves room for the difference.
SHARE_OF_REQUEST = 0.85
# These bound one transaction of giving up.
STALE_BYTES = 16 * 2**20
STALE_SECONDS = 2
# These bound what one status reads.
COUNTED_BYTES, COUNTED_LINES = 16 * 2**20, 100_000


@dataclass
class _Loss:
    """Lines of one log that were given up for one reason."""

    lines: int = 0
    # Notices among them. They get no notice of their own, or an outage would write them for ever.
    notices: int = 0
    stamps: list[int] = field(default_factory=list)


def begin(feed: Feed, apps: QuerySet[App], created: bool) -> None:
    move(feed, dict(Log.objects.filter(app__in=apps).values_list("id", "head")))


def take(feed: Feed) -> Batch | None:
    chosen, lines = [], 0
    for log in pending_logs(feed).values_list("id", "app__name", "done", "end")[:MAX_LOGS]:
        if lines < MAX_LINES:
            chosen.append(log)
            lines += log[3] - log[2]
    if not chosen:
        return None
    ids, apps, floors, ends = zip(*chosen, strict=True)
    room = int(feed.max_bytes * SHARE_OF_REQUEST)
    runs = read_many(dict(zip(ids, floors, strict=True)), max_bytes=room, max_lines=MAX_LINES)
    table, losses = runs.table, {}
    places = pc.index_in(table["log"], pa.array(ids)).to_numpy()
    wanted = _wanted(feed.destination, table)
    if feed.source == Feed.REPLAY:
        stamps: Any = schema.integers(table["ts"])
        wanted &= (stamps >= feed.since) & (stamps < feed.until)
        wanted &= schema.integers(table["seq"]) <= np.array(ends)[places]
    else:
        losses = {(id, Reason.NODE_BUFFER.value): _Loss(count) for id, count in runs.evicted.items() if count}
    table = table.append_column("app", pa.array(apps).take(places))
    table = table.append_column("project", pa.repeat(feed.destination.project.name, len(table)))
    table = table if wanted.all() else table.filter(wanted)
    batch = _batch(runs.through, losses, table)
    # Evicted lines are counted only as a whole.
    batch.first = None if losses else lambda count: _up_to_its_last(table.slice(0, count))
    return batch


def _up_to_its_last(table: pa.Table) -> Batch:
    reached = dict(zip(table["log"].to_pylist(), table["seq"].to_pylist(), strict=True))
    return _batch(reached, {}, table)


def take_stale(feed: Feed, cutoff: datetime) -> Batch | None:
    cutoff_ns, ends = times.from_datetime(cutoff), time.monotonic() + STALE_SECONDS
    old = Q(log=OuterRef("id"), last_seq__gt=OuterRef("done"), first_received__lt=cutoff_ns)
    suspects = pending_logs(feed).filter(
        Exists(StoredBatch.objects.filter(old))
        | Exists(Block.objects.filter(old))
        | Q(evicted_through__gt=F("done"))
    )
    reached: dict[int, int] = {}
    losses: dict[tuple[int, str], _Loss] = {}
    for log_id, done in suspects.values_list("id", "done"):
        # A block holds old lines that were sent beside new ones, so most suspects are cleared by one line.
        most = 1
        while not reached or time.monotonic() < ends:
            run = read_after(log_id, done, max_bytes=STALE_BYTES, max_lines=most)
            received, numbers = schema.integers(run.table["received"]), schema.integers(run.table["seq"])
            fresh = np.flatnonzero(received >= cutoff_ns)
            stale = run.table.slice(0, fresh[0]) if len(fresh) else run.table
            through = int(numbers[fresh[0]]) - 1 if len(fresh) else run.through
            if through <= done:
                break
            if run.evicted:
                losses.setdefault((log_id, Reason.NODE_BUFFER.value), _Loss()).lines += run.evicted
            if len(stale := stale.filter(_wanted(feed.destination, stale))):
                loss = losses.setdefault(
                    (log_id, reason_for(feed, times.to_datetime(int(received[0])))), _Loss()
                )
                lines = stale.filter(~schema.flags(pc.equal(stale["event"], NOTICE)))
                loss.lines, loss.notices = loss.lines + len(stale), loss.notices + len(stale) - len(lines)
                loss.stamps += _extremes(schema.integers(lines["ts"]))
            reached[log_id], done, most = through, through, 100_000
            if len(fresh):
                break
    return _batch(reached, losses) if reached else None


def request(records: pa.Table) -> Any:
    return write_lines(records)


def probe(destination: Destination) -> Any:
    now, message = time.time_ns(), "A test of the connection from Sandscope."
    line = {"ts": now, "received": now, "kind": "platform", "event": "destination.test", "message": message}
    unnamed = pa.schema([*schema.STORED, ("app", pa.string()), ("project", pa.string())])
    written = write_lines(pa.Table.from_pylist([line], unnamed))
    write_attributes(written.resource_logs[0].resource.attributes, probe_resource(destination))
    return written


def count_pending(destination: Destination, logs: list[tuple[int, int, int]]) -> int:
    """`logs` has each one's id, cursor and end. Lines past what a status can afford to read all count."""
    if set(destination.kinds) == set(KINDS):
        return sum(end - done for _, done, end in logs)
    runs = read_many({id: done for id, done, _ in logs}, max_bytes=COUNTED_BYTES, max_lines=COUNTED_LINES)
    unread = sum(max(end - runs.through.get(id, done), 0) for id, done, end in logs)
    return int(_wanted(destination, runs.table).sum()) + sum(runs.evicted.values()) + unread


def oldest_pending(logs: Iterable[tuple[int, int]]) -> datetime | None:
    """When the first of the lines after these logs' cursors was received."""
    firsts = [read_after(log_id, done, max_lines=1).table["received"] for log_id, done in logs]
    received = [int(schema.integers(first)[0]) for first in firsts if len(first)]
    return times.to_datetime(min(received)) if received else None


def move(feed: Feed, reached: dict[int, int]) -> None:
    now = timezone.now()
    LogCursor.objects.bulk_create(
        [LogCursor(feed=feed, log_id=id, sequence=it, moved_at=now) for id, it in reached.items()],
        update_conflicts=True,
        unique_fields=["feed", "log"],
        update_fields=["sequence", "moved_at"],
    )


def _extremes(stamps: Any) -> list[int]:
    return [int(np.min(stamps)), int(np.max(stamps))] if len(stamps) else []


def _wanted(destination: Destination, table: pa.Table) -> Any:
    """Which lines are of its kinds. A notice is for the destination that it names, and for no other."""
    kinds = pa.array([KINDS[kind] for kind in destination.kinds])
    wanted = schema.flags(pc.is_in(table["kind"], kinds)).copy()
    if not schema.is_empty(table["event"]):
        for row in np.flatnonzero(schema.flags(pc.equal(table["event"], NOTICE))).tolist():
            if named := msgspec.json.decode(table["details"][row].as_py() or "{}").get("destination_id"):
                wanted[row] = named == str(destination.id)
    return wanted


def _batch(
    reached: dict[int, int], losses: dict[tuple[int, str], _Loss], records: pa.Table | None = None
) -> Batch:
    def advance(feed: Feed) -> None:
        # An app may have been deleted while the request was under way.
        present = set(Log.objects.filter(id__in=reached).values_list("id", flat=True))
        move(feed, {id: reached[id] for id in present})
        for (log_id, reason), loss in sorted(losses.items()):
            if log_id in present and loss.lines > loss.notices:
                _write_notice(feed.destination, Log(id=log_id), reason, loss)

    lost: Counter[str] = Counter()
    for (_, reason), loss in losses.items():
        lost[reason] += loss.lines
    if records is None:
        time_range = _extremes([stamp for loss in losses.values() for stamp in loss.stamps])
        return Batch(advance=advance, lost=lost, time_range=time_range)
    return Batch(
        advance=advance, lost=lost, records=records, time_range=_extremes(schema.integers(records["ts"]))
    )


def _write_notice(destination: Destination, log: Log, reason: str, loss: _Loss) -> None:
    lines = loss.lines - loss.notices
    ingest.platform_line(
        log,
        NOTICE,
        message=f"Lines not sent to {destination.name}, since {Reason(reason).label}: {lines:,}.",
        destination=destination.name,
        destination_id=str(destination.id),
        reason=reason,
        lines=lines,
        **dict(zip(("since", "until"), map(times.to_text, _extremes(loss.stamps)), strict=False)),
    )
