"""Spans, in the order in which they were committed."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Count, Max, QuerySet
from django.db.models.functions import Length

from core.models import App
from destinations.backlog import pending_spans
from destinations.models import Destination, Feed
from destinations.sources import Batch, probe_resource, reason_for
from telemetry.otlp.spans import write_spans
from telemetry.traces import store
from telemetry.traces.models import SpanCounter
from telemetry.traces.records import Scope, SpanRecord

MAX_SPANS = 2048


def begin(feed: Feed, apps: QuerySet[App], created: bool) -> None:
    if created and (counter := SpanCounter.objects.filter(project=feed.destination.project).first()):
        feed.position, feed.dropped = counter.sequence, -counter.dropped
        feed.save(update_fields=["position", "dropped"])


def take(feed: Feed) -> Batch | None:
    project = feed.destination.project
    # Read first: every span up to this number has committed, so the next query cannot miss one.
    through = SpanCounter.objects.filter(project=project).values_list("sequence", flat=True).first() or 0
    if through <= feed.position:
        return None
    pending = pending_spans(feed).order_by("sequence")
    room = feed.max_bytes // 2
    sizes = pending.filter(sequence__lte=through).values_list("sequence", Length("record"))[:MAX_SPANS]
    for count, (sequence, size) in enumerate(sizes, 1):
        room -= size
        if room <= 0 or count == MAX_SPANS:
            through = sequence
            break
    spans, numbers = [], []
    for number, record, app in pending.filter(sequence__lte=through).values_list(
        "sequence", "record", "app__name"
    ):
        span = store.decode(record)
        # As on its lines, whatever its sender wrote.
        span.resource = span.resource | {"service.name": app, "sandscope.project": project.name}
        spans.append(span)
        numbers.append(number)

    def first(count: int) -> Batch:
        return Batch(records=spans[:count], advance=_move_to(numbers[count - 1]))

    return Batch(records=spans, advance=_move_to(through), first=first)


def take_stale(feed: Feed, cutoff: datetime) -> Batch | None:
    pending = pending_spans(feed)
    oldest = pending.order_by("sequence").values_list("received_at", flat=True).first()
    if oldest is None or oldest >= cutoff:
        return None
    through = pending.filter(received_at__lt=cutoff).aggregate(last=Max("sequence"))["last"]
    count = pending.filter(sequence__lte=through).aggregate(all=Count("id"))["all"]
    return Batch(lost=Counter({reason_for(feed, oldest): count}), advance=_move_to(through))


def _move_to(sequence: int) -> Callable[[Feed], None]:
    def advance(feed: Feed) -> None:
        feed.position = sequence

    return advance


def request(records: Sequence[SpanRecord]) -> Any:
    return write_spans(records)


def probe(destination: Destination) -> Any:
    now = time.time_ns()
    span = SpanRecord(
        app_id=UUID(int=0),
        trace_id=secrets.token_hex(16),
        span_id=secrets.token_hex(8),
        name="destination.test",
        kind=1,
        start_ns=now - 10**6,
        end_ns=now,
        scope=Scope("sandscope"),
        resource=dict(probe_resource(destination)),
    )
    return write_spans([span])
