"""How a higher app takes part in receiving OTLP."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, MatchKind
from django.dispatch import Signal

from core.errors import Invalid
from core.models import App, Session
from telemetry.traces.records import Attributes, LogRecord, SpanRecord


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What one resource sent in one request."""

    app: App
    session: Session | None
    resource: Attributes
    logs: list[LogRecord] = field(default_factory=list)
    spans: list[SpanRecord] = field(default_factory=list)


# key: Key, batches: list[Batch]. Sent in the storing transaction, with content already stripped, and only
# for requests that hold a marker. A receiver that raises `core.errors.Invalid` refuses the whole request.
records_received = Signal()

Step = Callable[[LogRecord | SpanRecord], None]
_markers: set[bytes] = set()
_strippers: list[Step] = []
_checks: list[Step] = []


def watch_agents(markers: Iterable[str], strip: Step, check: Step | None = None) -> None:
    """A marker is text that occurs in a name, key or value of every record of interest.

    Each record of a request that holds one goes through `check`, which rejects that record alone by raising
    `Invalid`, and then, unless its app keeps content, through `strip`, which removes content in place.
    """
    _markers.update(marker.encode() for marker in markers)
    _strippers.append(strip)
    _checks.extend([check] if check else [])


def holds_marker(protobuf: bytes) -> bool:
    return bool(_markers) and bool(_finder(frozenset(_markers)).find_matches_as_indexes(protobuf))


@cache
def _finder(markers: frozenset[bytes]) -> BytesAhoCorasick:
    """Unlike `re`, it keeps its pace however many markers there are."""
    return BytesAhoCorasick(markers, matchkind=MatchKind.LeftmostFirst)


def screen(batch: Batch) -> list[str]:
    """Checks and strips a batch in place. Returns the problem of each record that it took out."""
    steps = _checks if batch.app.keep_agent_content else _checks + _strippers
    records: list[Any] = batch.logs or batch.spans
    kept, problems = [], []
    for record in records:
        try:
            for step in steps:
                step(record)
        except Invalid as error:
            problems.append(error.message)
        else:
            kept.append(record)
    records[:] = kept
    return problems
