"""A trace's spans as the rows of a waterfall."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from console.traffic.search import ERROR, title_of
from telemetry.traces.records import SPAN_KINDS, SpanRecord

# Deeper spans are indented no further.
MAX_DEPTH = 8
# In percent, so that the shortest span can still be seen.
MIN_WIDTH = 0.4
MAX_VALUE_CHARS = 2000
PLATFORM_SCOPES = {"sbx.edge": "edge", "sbx.request": "machine"}


@dataclass(frozen=True)
class Row:
    span: SpanRecord
    depth: int
    trace_start_ns: int
    trace_length_ns: int

    def _percent(self, at_ns: int) -> float:
        return min(max((at_ns - self.trace_start_ns) / self.trace_length_ns * 100, 0), 100 - MIN_WIDTH)

    def _offset_ms(self, at_ns: int) -> float:
        return (at_ns - self.trace_start_ns) / 1e6

    @property
    def title(self) -> str:
        return title_of(self.span)

    @property
    def hop(self) -> str:
        return PLATFORM_SCOPES.get(self.span.scope.name, "") if self.span.scope else ""

    @property
    def kind(self) -> str:
        return dict(enumerate(SPAN_KINDS)).get(self.span.kind, SPAN_KINDS[0])

    @property
    def failed(self) -> bool:
        return self.span.status == ERROR

    @property
    def offset_ms(self) -> float:
        return self._offset_ms(self.span.start_ns)

    @property
    def duration_ms(self) -> float:
        return max(self.span.end_ns - self.span.start_ns, 0) / 1e6

    @property
    def left(self) -> float:
        return self._percent(self.span.start_ns)

    @property
    def width(self) -> float:
        return max(self._percent(self.span.end_ns) - self.left, 0) + MIN_WIDTH

    @property
    def events(self) -> list[dict[str, Any]]:
        return [
            {
                "name": event.name,
                "left": self._percent(event.time_ns),
                "offset_ms": self._offset_ms(event.time_ns),
                "attributes": _shown(event.attributes),
            }
            for event in self.span.events
        ]

    @property
    def attributes(self) -> list[tuple[str, str]]:
        return _shown(self.span.attributes) + _shown(self.span.resource)


def _shown(attributes: dict[str, Any]) -> list[tuple[str, str]]:
    texts = sorted((name, str(value)) for name, value in attributes.items())
    return [
        (name, text if len(text) <= MAX_VALUE_CHARS else text[:MAX_VALUE_CHARS] + "…") for name, text in texts
    ]


def rows(spans: list[SpanRecord]) -> list[Row]:
    """Each span beneath its parent. `spans` are in order of their starts."""
    start = spans[0].start_ns
    length = max(max(span.end_ns for span in spans) - start, 1)
    unplaced = {span.span_id for span in spans}
    children = defaultdict(list)
    for span in spans:
        children[span.parent_span_id].append(span)
    result = []
    # Roots first. What is left after them has a cycle of parents.
    for root in sorted(spans, key=lambda span: span.parent_span_id in unplaced):
        pending = [(root, 0)]
        while pending:
            span, depth = pending.pop()
            if span.span_id in unplaced:
                unplaced.remove(span.span_id)
                result.append(Row(span, min(depth, MAX_DEPTH), start, length))
                pending += [(child, depth + 1) for child in reversed(children[span.span_id])]
    return result
