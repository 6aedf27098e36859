"""Finds spans whose usage only repeats that of spans beneath them.

An agent's span sums its model calls, and a framework's span wraps the SDK's for the same call. So usage
counts on the innermost span that has it. Spans come in any order and batches, so the search upwards
from counted usage is taken up again when the span at which it stopped arrives.
"""

from collections.abc import Iterable
from uuid import UUID

from diagnostics.models import AwaitedSpan
from telemetry.traces.models import Span
from telemetry.traces.records import SpanRecord
from telemetry.traces.store import decode

# Bounds the queries of one request. Real traces are far shallower.
MAX_DEPTH = 100

SpanKey = tuple[str, str]


def enclosing(project_id: UUID, arrived: list[SpanRecord], counted: Iterable[SpanRecord]) -> list[SpanRecord]:
    """The spans, of this request or stored, that hold counted usage. Call it under the project's lock."""
    known = {(span.trace_id, span.span_id): span for span in arrived}
    awaited = AwaitedSpan.objects.filter(project_id=project_id, trace_id__in={trace for trace, _ in known})
    waiting = {(row.trace_id, row.span_id): row.pk for row in awaited}
    level = {(span.trace_id, span.parent_span_id) for span in counted} | waiting.keys()
    visited: set[SpanKey] = set()
    found = []
    for _ in range(MAX_DEPTH):
        if not (level := {key for key in level - visited if key[1]}):
            break
        visited |= level
        known |= _stored(project_id, level - known.keys())
        # What a tool spends is its own, and no part of the request that called for it.
        spans = [known[key] for key in level if key in known]
        spans = [span for span in spans if span.attributes.get("gen_ai.operation.name") != "execute_tool"]
        found += spans
        level = {(span.trace_id, span.parent_span_id) for span in spans}

    AwaitedSpan.objects.filter(pk__in=[pk for key, pk in waiting.items() if key in known]).delete()
    AwaitedSpan.objects.bulk_create(
        AwaitedSpan(project_id=project_id, trace_id=trace_id, span_id=span_id)
        for trace_id, span_id in visited - known.keys() - waiting.keys()
    )
    return found


def _stored(project_id: UUID, keys: set[SpanKey]) -> dict[SpanKey, SpanRecord]:
    rows = Span.objects.filter(
        project_id=project_id,
        trace_id__in={bytes.fromhex(trace_id) for trace_id, _ in keys},
        span_id__in={bytes.fromhex(span_id) for _, span_id in keys},
    )
    spans = map(decode, rows.values_list("record", flat=True))
    return {(span.trace_id, span.span_id): span for span in spans}
