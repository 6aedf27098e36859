"""How a higher app takes part in receiving OTLP."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from django.dispatch import Signal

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

Strip = Callable[[LogRecord | SpanRecord], None]
_markers: set[bytes] = set()
_strippers: list[Strip] = []


def watch_agents(markers: Iterable[str], strip: Strip) -> None:
    """A marker is text that occurs in a name, key or value of every record of interest.

    `strip` removes content in place. It sees each record of such a request, unless its app keeps content.
    """
    _markers.update(marker.encode() for marker in markers)
    _strippers.append(strip)


def holds_marker(protobuf: bytes) -> bool:
    return any(marker in protobuf for marker in _markers)


def strip_content(batch: Batch) -> None:
    if not batch.app.keep_agent_content:
        for strip in _strippers:
            for record in batch.logs or batch.spans:
                strip(record)
