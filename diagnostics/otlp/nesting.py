"""Discounts spans whose usage only repeats that of spans beneath them.

An agent's span sums its model calls, and a framework's span wraps the SDK's for the same call. So usage
counts on the innermost span that has it. Spans come in any order and batches, so the search upwards
from counted usage is taken up again when the span at which it stopped arrives.
"""

from collections.abc import Iterable
from functools import partial
from uuid import UUID

from django.db import connection, transaction

from diagnostics.models import AwaitedSpan
from diagnostics.usage import rollups, runs
from telemetry.traces.models import Span
from telemetry.traces.records import SpanRecord
from telemetry.traces.store import decode

# Bounds the queries of one request. Real traces are far shallower.
MAX_DEPTH = 100

SpanKey = tuple[str, str]

# The spans just stored are the project's last, and share one time of receipt.
_RESUMABLE = """
    WITH stored AS NOT MATERIALIZED (SELECT * FROM traces_span WHERE project_id = %(project)s),
    traces AS MATERIALIZED (
        SELECT DISTINCT trace_id FROM stored WHERE sequence > coalesce((
            SELECT max(sequence) FROM stored
            WHERE received_at <> (SELECT received_at FROM stored ORDER BY sequence DESC LIMIT 1)
        ), 0)
    )
    SELECT DISTINCT awaited.trace_id FROM diagnostics_awaitedspan awaited
    JOIN stored ON stored.trace_id = decode(awaited.trace_id, 'hex')
        AND stored.span_id = decode(awaited.span_id, 'hex')
    WHERE awaited.project_id = %(project)s
        AND awaited.trace_id = ANY(ARRAY(SELECT encode(trace_id, 'hex') FROM traces))
"""


def resume(project_id: UUID) -> None:
    """Call it in the transaction that has just stored spans: a plain one can join two that have usage."""
    if not AwaitedSpan.objects.filter(project_id=project_id).exists():
        return
    with connection.cursor() as cursor:
        cursor.execute(_RESUMABLE, {"project": project_id})
        trace_ids = {trace_id for (trace_id,) in cursor.fetchall()}
    if trace_ids:
        # Not now: this transaction holds the span counter, which others take after the usage lock.
        transaction.on_commit(partial(discount, project_id, trace_ids))


@transaction.atomic
def discount(
    project_id: UUID,
    trace_ids: set[str],
    *,
    arrived: Iterable[SpanRecord] = (),
    counted: Iterable[SpanRecord] = (),
) -> None:
    """`arrived` are spans that are not stored yet, and `counted` those of them that have usage."""
    rollups.lock(project_id)
    known = {(span.trace_id, span.span_id): span for span in arrived}
    awaited = AwaitedSpan.objects.filter(project_id=project_id, trace_id__in=trace_ids)
    waiting = {(row.trace_id, row.span_id): row.pk for row in awaited}
    level = {(span.trace_id, span.parent_span_id) for span in counted} | waiting.keys()
    visited: set[SpanKey] = set()
    enclosing: set[SpanKey] = set()
    for _ in range(MAX_DEPTH):
        if not (level := {key for key in level - visited if key[1]}):
            break
        visited |= level
        known |= _stored(project_id, level - known.keys())
        # What a tool spends is its own, and no part of the request that called for it.
        spans = [known[key] for key in level if key in known]
        spans = [span for span in spans if span.attributes.get("gen_ai.operation.name") != "execute_tool"]
        enclosing |= {(span.trace_id, span.span_id) for span in spans}
        level = {(span.trace_id, span.parent_span_id) for span in spans}

    AwaitedSpan.objects.filter(pk__in=[pk for key, pk in waiting.items() if key in known]).delete()
    AwaitedSpan.objects.bulk_create(
        AwaitedSpan(project_id=project_id, trace_id=trace_id, span_id=span_id)
        for trace_id, span_id in visited - known.keys() - waiting.keys()
    )
    runs.mark_repeats(project_id, enclosing)


def _stored(project_id: UUID, keys: set[SpanKey]) -> dict[SpanKey, SpanRecord]:
    rows = Span.objects.filter(
        project_id=project_id,
        trace_id__in={bytes.fromhex(trace_id) for trace_id, _ in keys},
        span_id__in={bytes.fromhex(span_id) for _, span_id in keys},
    )
    spans = map(decode, rows.values_list("record", flat=True))
    return {(span.trace_id, span.span_id): span for span in spans}
