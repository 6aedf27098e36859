"""A finished request as a log line and as a span."""

from datetime import UTC, datetime
from time import monotonic, time_ns
from typing import Any
from uuid import UUID

from telemetry.node.gateway.exchange import Exchange
from telemetry.node.gateway.table import Route
from telemetry.traces.records import SPAN_KINDS, SPAN_STATUSES, Scope, SpanLink, SpanRecord

EDGE_SCOPE, MACHINE_SCOPE = Scope("sbx.edge"), Scope("sbx.request")
KNOWN_METHODS = frozenset(["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"])
# nginx's status for a caller that left before any answer, which log readers know.
CALLER_LEFT = 499
MAX_PATH_CHARS, MAX_METHOD_CHARS = 4096, 64


def _path(exchange: Exchange) -> str:
    """Without the query, which often holds secrets."""
    return exchange.target.partition("?")[0][:MAX_PATH_CHARS]


def request_line(exchange: Exchange) -> dict[str, Any]:
    line = {
        "ts": datetime.now(UTC),
        "kind": "request",
        "method": exchange.request.method[:MAX_METHOD_CHARS],
        "path": _path(exchange),
        "status": exchange.status or CALLER_LEFT,
        "duration_ms": exchange.elapsed_ms,
        "bytes": exchange.size,
        "request_id": exchange.id,
    }
    if instance := exchange.instance:
        line["instance"] = instance.name
        if instance.version:
            line["version"] = instance.version
    if part := exchange.part:
        line["trace_id"] = part.trace_id
        if part.sampled:
            line["span_id"] = part.span_id
    if exchange.fields:
        line |= exchange.fields
    if exchange.error:
        line.setdefault("attributes", {})["error"] = exchange.error
    return line


def span(exchange: Exchange, route: Route, scope: Scope) -> SpanRecord:
    part, method = exchange.part, exchange.request.method
    assert part
    known = method in KNOWN_METHODS
    forwarded = exchange.headers.get("x-forwarded-proto", b"").lower()
    attributes: dict[str, Any] = {
        "http.request.method": method if known else "_OTHER",
        "url.path": _path(exchange),
        "url.scheme": "https" if forwarded == b"https" else exchange.caller.scheme,
        "server.address": exchange.host,
        "sbx.request.id": exchange.id,
    }
    if not known:
        attributes["http.request.method_original"] = method[:MAX_METHOD_CHARS]
    if exchange.status:
        attributes |= {"http.response.status_code": exchange.status, "http.response.size": exchange.size}
    broke_off = exchange.error and exchange.status < 400
    failed = not exchange.status or exchange.status >= 500 or broke_off
    problem = exchange.error or ("" if exchange.status else "The caller left before any response.")
    resource = {"service.name": route.app}
    if instance := exchange.instance:
        resource["service.instance.id"] = instance.name
        if instance.version:
            resource["service.version"] = instance.version
    start_ns = time_ns() - round((monotonic() - exchange.started) * 1e9)
    return SpanRecord(
        app_id=UUID(route.app_id),
        trace_id=part.trace_id,
        span_id=part.span_id,
        parent_span_id=part.parent_id or "",
        trace_state=b",".join(exchange.headers.get_all("tracestate")).decode("latin-1"),
        flags=1,
        name=method if known else "HTTP",
        kind=SPAN_KINDS.index("server"),
        start_ns=start_ns,
        end_ns=start_ns + round(exchange.elapsed_ms * 1e6),
        status=SPAN_STATUSES.index("error" if failed else "unset"),
        status_message=problem if failed else "",
        attributes=attributes,
        events=list(exchange.events),
        links=[SpanLink(part.link.trace_id, part.link.span_id)] if part.link else [],
        scope=scope,
        resource=resource,
    )
