"""Finds traces, newest first, by walking back through stored spans."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet

from telemetry.traces import store
from telemetry.traces.models import Span
from telemetry.traces.records import SPAN_STATUSES, SpanRecord

TRACES_PER_PAGE = 50
SPANS_PER_STEP = 250
# Bounds the work of one page, however rare a match is.
MAX_SPANS_READ = 20_000
ERROR = SPAN_STATUSES.index("error")


def title_of(span: SpanRecord) -> str:
    """HTTP spans are often named by their method alone."""
    path = span.attributes.get("url.path")
    return f"{span.name} {path}" if path and " " not in span.name else span.name


@dataclass(frozen=True)
class Summary:
    project_id: UUID
    trace_id: str
    root: SpanRecord
    title: str
    start: float
    duration_ms: float
    spans: int
    errors: int

    @property
    def status_code(self) -> object:
        return self.root.attributes.get("http.response.status_code")


def summarize(project_id: UUID, spans: list[SpanRecord]) -> Summary:
    ids = {span.span_id for span in spans}
    root = min(spans, key=lambda span: (span.parent_span_id in ids, span.start_ns))
    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    errors = sum(span.status == ERROR for span in spans)
    duration_ms = max(end - start, 0) / 1e6
    return Summary(
        project_id, root.trace_id, root, title_of(root), start / 1e9, duration_ms, len(spans), errors
    )


def find(
    scope: QuerySet[Span], wanted: Callable[[Summary], bool], before: int | None
) -> tuple[list[Summary], int | None]:
    """A page of traces that have a span in `scope`, and where the next page starts, if there may be one."""
    found, read = [], 0
    for position, summary, cost in _walk(scope, before):
        read += cost
        if summary and wanted(summary):
            found.append(summary)
        if len(found) == TRACES_PER_PAGE or read >= MAX_SPANS_READ:
            return found, position
    return found, None


def _walk(scope: QuerySet[Span], before: int | None) -> Iterator[tuple[int, Summary | None, int]]:
    """Each span's id, its trace if it is that trace's newest in scope, and how many spans that read."""
    while True:
        older = scope.filter(id__lt=before) if before else scope
        rows = list(older.order_by("-id").values_list("id", "project_id", "trace_id")[:SPANS_PER_STEP])
        if not rows:
            return
        ids = {bytes(row[2]) for row in rows}
        newer = scope.filter(trace_id__in=ids, id__gt=rows[0][0]).values_list("project_id", "trace_id")
        listed = {(project_id, bytes(trace_id)) for project_id, trace_id in newer.distinct()}
        keys = [(project_id, bytes(trace_id)) for _, project_id, trace_id in rows]
        spans = _spans_of(set(keys) - listed)
        for (position, _, _), key in zip(rows, keys, strict=True):
            members = spans.pop(key, [])
            yield position, summarize(key[0], members) if members else None, len(members) or 1
        before = rows[-1][0]


def _spans_of(traces: set[tuple[UUID, bytes]]) -> dict[tuple[UUID, bytes], list[SpanRecord]]:
    rows = Span.objects.filter(
        trace_id__in={key[1] for key in traces}, project__in={key[0] for key in traces}
    )
    spans = defaultdict(list)
    for project_id, trace_id, record in rows.order_by("-id").values_list("project_id", "trace_id", "record")[
        :MAX_SPANS_READ
    ]:
        if (key := (project_id, bytes(trace_id))) in traces:
            spans[key].append(store.decode(record))
    return spans
