"""Turns received telemetry into runs and network observations."""

from datetime import timedelta

from django.utils import timezone

from core.models import Key
from diagnostics.network import monitor
from diagnostics.otlp import events, nesting, spans
from diagnostics.otlp.events import Piece
from diagnostics.usage import runs
from diagnostics.usage.reports import RunReport
from telemetry.traces.records import LogRecord, SpanRecord
from telemetry.traces.signals import Batch

# An older event, as from an imported file, says nothing of the network now.
NEWS_FOR = timedelta(hours=1)


def read(record: LogRecord | SpanRecord) -> Piece | None:
    return events.read(record) if isinstance(record, LogRecord) else spans.read(record)


def check(record: LogRecord | SpanRecord) -> None:
    """Raises `Invalid`, naming the attribute, for a number that cannot be."""
    read(record)


def take(key: Key, batches: list[Batch]) -> None:
    """Call it in the transaction that stores the records."""
    reports, observations, counted = [], [], []
    oldest = timezone.now() - NEWS_FOR
    for batch in batches:
        records: list[LogRecord | SpanRecord] = [*batch.logs, *batch.spans]
        for record in records:
            if not (piece := read(record)):
                continue
            if piece.receipt or piece.call or piece.begins_run:
                reports.append(_report(piece, batch))
            if piece.receipt and isinstance(record, SpanRecord):
                counted.append(record)
            if (seen := piece.observation) and seen.at and seen.at > oldest:
                observations.append(seen)

    if reports:
        runs.record(key, reports)
    if counted:
        arrived = [span for batch in batches for span in batch.spans]
        trace_ids = {span.trace_id for span in counted}
        nesting.discount(key.project_id, trace_ids, arrived=arrived, counted=counted)
    if observations:
        monitor.observe(key.project, sorted(observations, key=lambda seen: seen.at or oldest))


def _report(piece: Piece, batch: Batch) -> RunReport:
    session_id = batch.session.id if batch.session else None
    return RunReport(
        id=piece.run_id,
        origin=f"otlp:{session_id or ''}",
        agent_id=piece.agent_id or batch.app.name,
        names_agent=bool(piece.agent_id),
        started_at=piece.started_at,
        session_id=session_id,
        parent_id=piece.parent_id,
        receipts=[piece.receipt] if piece.receipt else [],
        calls=[piece.call] if piece.call else [],
    )
