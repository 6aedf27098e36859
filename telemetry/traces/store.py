"""Writing, reading and expiring spans."""

import re
from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

import msgspec
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.dispatch import Signal
from django.utils import timezone
lazy import pyarrow as pa

from core import sql
from core.errors import Invalid, NotFound
from core.models import App, Project
from telemetry.traces.models import Span, SpanCounter
from telemetry.traces.records import SpanRecord
lazy from logs import masking

# Bounds one answer, and one transaction of the clean-up.
MAX_TRACE_SPANS = 10_000
EXPIRY_BATCH = 10_000

# project: Project; spans: list[SpanRecord]. Sent in the storing transaction.
spans_stored = Signal()

decode = msgspec.msgpack.Decoder(SpanRecord).decode

_COUNT = f"""
    INSERT INTO {SpanCounter._meta.db_table} AS counter (project_id, sequence, dropped) VALUES (%s, %s, %s)
    ON CONFLICT (project_id) DO UPDATE
    SET sequence = counter.sequence + excluded.sequence, dropped = counter.dropped + excluded.dropped
    RETURNING sequence
"""
_INSERT = f"""
    INSERT INTO {Span._meta.db_table}
        (project_id, received_at, format, sequence, app_id, session_id, trace_id, span_id, record)
    SELECT %s, %s, %s, %s::bigint + position, app, session, trace, span, record
    FROM unnest(%b::uuid[], %b::uuid[], %b::bytea[], %b::bytea[], %b::bytea[])
        WITH ORDINALITY AS given (app, session, trace, span, record, position)
    ON CONFLICT DO NOTHING
"""


@transaction.atomic
def store_spans(project: Project, spans: Sequence[SpanRecord], *, dropped: int = 0) -> None:
    """A span that is sent again is stored once. `dropped` adds to those that a node had to give up."""
    apps = {app.id: app for app in project.apps.filter(id__in={span.app_id for span in spans})}
    spans = [span for span in spans if span.app_id in apps]
    if not spans and not dropped:
        return
    records = list(map(msgspec.msgpack.encode, _masked(spans, apps)))
    [(last,)] = sql.rows(_COUNT, [project.id, len(spans), dropped])
    columns = [
        [span.app_id for span in spans],
        [span.session_id for span in spans],
        [bytes.fromhex(span.trace_id) for span in spans],
        [bytes.fromhex(span.span_id) for span in spans],
        records,
    ]
    sql.rows(_INSERT, [project.id, timezone.now(), Span.FORMAT, last - len(spans), *columns])
    spans_stored.send(Span, project=project, spans=spans)


def _masked(spans: list[SpanRecord], apps: dict[UUID, App]) -> list[SpanRecord]:
    """Masked as JSON, as a line's attributes are, since a key can be what marks its value as a secret."""
    texts, masked = list(map(msgspec.json.encode, spans)), list(spans)
    for row, text in masking.changes(pa.array(texts, pa.string())).items():
        if apps[spans[row].app_id].log_mask_secrets and text.encode() != texts[row]:
            masked[row] = msgspec.json.decode(text, type=SpanRecord)
    return masked


def read_trace(project: Project, trace_id: str) -> tuple[list[SpanRecord], bool]:
    """Its spans by start time, and whether it has more than `MAX_TRACE_SPANS`."""
    if not re.fullmatch("[0-9a-fA-F]{32}", trace_id):
        raise Invalid("A trace id is 32 hex digits.", param="trace_id")
    rows = project.spans.filter(trace_id=bytes.fromhex(trace_id)).order_by("sequence")
    spans = []
    for record, session_id in rows.values_list("record", "session_id")[: MAX_TRACE_SPANS + 1]:
        spans.append(decode(record))
        spans[-1].session_id = session_id
    if not spans:
        raise NotFound("No such trace.")
    return sorted(spans[:MAX_TRACE_SPANS], key=lambda span: span.start_ns), len(spans) > MAX_TRACE_SPANS


def expire_spans() -> None:
    """Spans are kept for as long as their app's lines, from when they were received."""
    holding = App.objects.filter(Exists(Span.objects.filter(app=OuterRef("id"))))
    for app in holding.select_related("project__account__plan"):
        days = app.project.account.plan.log_retention_days
        cutoff = timezone.now() - timedelta(days=min(app.log_retention_days or days, days))
        old = app.spans.filter(received_at__lt=cutoff).values("id")[:EXPIRY_BATCH]
        while Span.objects.filter(id__in=old).delete()[0] == EXPIRY_BATCH:
            pass
