"""Discounts spans whose usage only repeats that of spans beneath them.

An agent's span sums its model calls, and a framework's span wraps the SDK's for the same call. So usage
counts on the innermost span that has it. Spans come in any order and batches, so the search upwards
from counted usage is taken up again when the span at which it stopped arrives.
"""

from collections.abc import Iterable
from uuid import UUID

from django.db import transaction

from core import sql
from diagnostics.models import AwaitedSpan
from diagnostics.usage import rollups, runs
from telemetry.traces.models import Span
from telemetry.traces.records import SpanRecord
from telemetry.traces.store import decode

# Bounds the queries of one request. Real traces are far shallower.
MAX_DEPTH = 100

SpanKey = tuple[str, str]

# Not the usage lock, which plain spans would then wait for behind every other writer of usage.
_LOCK = "SELECT FROM pg_advisory_xact_lock{}(hashtextextended(%s, 0))"


def resume(project_id: UUID, stored: Iterable[SpanRecord]) -> None:
    """Call it once they are committed: a plain span can join two that have usage."""
    # A search that is under way may have missed them. This waits until it has said what it awaits.
    sql.rows(_LOCK.format("_shared"), [f"nesting {project_id}"])
    arrived = {(span.trace_id, span.span_id) for span in stored}
    awaited = AwaitedSpan.objects.filter(project_id=project_id, trace_id__in={trace for trace, _ in arrived})
    if trace_ids := {key[0] for key in awaited.values_list("trace_id", "span_id") if key in arrived}:
        discount(project_id, trace_ids)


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
    sql.rows(_LOCK.format(""), [f"nesting {project_id}"])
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
