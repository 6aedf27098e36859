"""Spans and log records as plain objects. Free of Django and protobuf, so a node can use them.

Ids are lower-case hex, or empty. Times are Unix nanoseconds. An attribute's value is a str, bool, int,
float, bytes or None, or a list or dict of those.
"""

from typing import Any
from uuid import UUID

from msgspec import Struct

Attributes = dict[str, Any]

# OTLP's numbers are the positions in these.
SPAN_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
SPAN_STATUSES = ("unset", "ok", "error")


class Scope(Struct, omit_defaults=True):
    name: str = ""
    version: str = ""
    attributes: Attributes = {}


class SpanEvent(Struct, omit_defaults=True):
    name: str
    time_ns: int
    attributes: Attributes = {}


class SpanLink(Struct, omit_defaults=True):
    trace_id: str
    span_id: str
    trace_state: str = ""
    attributes: Attributes = {}


class SpanRecord(Struct, kw_only=True, omit_defaults=True):
    app_id: UUID
    session_id: UUID | None = None
    trace_id: str
    span_id: str
    parent_span_id: str = ""
    trace_state: str = ""
    flags: int = 0
    name: str
    kind: int = 0
    start_ns: int
    end_ns: int
    status: int = 0
    status_message: str = ""
    attributes: Attributes = {}
    events: list[SpanEvent] = []
    links: list[SpanLink] = []
    scope: Scope | None = None
    resource: Attributes = {}


class LogRecord(Struct, gc=False):
    # The event's own time, else when it was observed, else 0.
    time_ns: int = 0
    body: Any = None
    # OTLP's own field. Many senders use the attribute `event.name` instead.
    event_name: str = ""
    severity_number: int = 0
    severity_text: str = ""
    trace_id: str = ""
    span_id: str = ""
    attributes: Attributes = {}
    scope: Scope | None = None
