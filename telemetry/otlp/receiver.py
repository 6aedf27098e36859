"""Stores what an OTLP request holds, in one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db import transaction
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from core.applications import app_name_from, ensure_app
from core.errors import Forbidden, Invalid, TooLarge
from core.lookups import parse_uuid
from core.models import App, Key
from logs import catalog, disk, ingest
from telemetry.otlp import wire
from telemetry.otlp.lines import SERVICE, SESSION, Group, as_lines
from telemetry.otlp.logs import read_logs, replace_logs
from telemetry.otlp.media import JSON
from telemetry.otlp.metrics import count_points
from telemetry.otlp.spans import read_spans
from telemetry.otlp.values import read_attributes
from telemetry.traces import store
from telemetry.traces.signals import Batch, holds_marker, records_received, screen

MAX_RECORDS = 200_000
MAX_RESOURCES = 10_000
MAX_SERVICES = 1000
# Each record is stored with its resource and scope, so a small request could otherwise take any memory.
MAX_EXPANDED_BYTES = 256 * 2**20


def receive_logs(key: Key, body: bytes, media: str) -> logs_service_pb2.ExportLogsServiceResponse:
    request = wire.parse(body, media, logs_service_pb2.ExportLogsServiceRequest)
    protobuf, problems = request.SerializeToString(), []
    resources = _holding(_unparsed(protobuf), "scope_logs", "log_records")
    with transaction.atomic():
        batches = _batches(key, resources)
        if holds_marker(protobuf):
            parsed = _holding(request.resource_logs, "scope_logs", "log_records")
            for resource, batch in zip(parsed, batches, strict=True):
                read_logs(resource, batch)
            problems = _pass_to_watchers(key, batches)
            for resource, batch in zip(parsed, batches, strict=True):
                replace_logs(resource, batch)
            resources = _unparsed(type(request)(resource_logs=parsed).SerializeToString())
        rejected = len(problems)
        for outcome in _append(resources, batches):
            rejected += outcome.dropped
            problems += [f"The app's log dropped lines: {reason}." for reason in outcome.reasons]
    partial: Any = (
        {"rejected_log_records": rejected, "error_message": _summary(problems)} if rejected else None
    )
    return logs_service_pb2.ExportLogsServiceResponse(partial_success=partial)


def receive_traces(key: Key, body: bytes, media: str) -> trace_service_pb2.ExportTraceServiceResponse:
    request = wire.parse(body, media, trace_service_pb2.ExportTraceServiceRequest)
    disk.require_space()
    resources = _holding(request.resource_spans, "scope_spans", "spans")
    with transaction.atomic():
        batches = _batches(key, resources)
        unnamed = sum(map(read_spans, resources, batches, strict=True))
        problems = [
            "A span needs a trace_id of 16 bytes and a span_id of 8, not all zero; hex in JSON."
        ] * unnamed
        if holds_marker(request.SerializeToString() if media == JSON else body):
            problems += _pass_to_watchers(key, batches)
        store.store_spans(key.project, [span for batch in batches for span in batch.spans])
    partial: Any = (
        {"rejected_spans": len(problems), "error_message": _summary(problems)} if problems else None
    )
    return trace_service_pb2.ExportTraceServiceResponse(partial_success=partial)


def receive_metrics(key: Key, body: bytes, media: str) -> metrics_service_pb2.ExportMetricsServiceResponse:
    points = count_points(wire.parse(body, media, metrics_service_pb2.ExportMetricsServiceRequest))
    message = "Metrics sent to Sandscope are not stored. It takes logs and traces."
    partial: Any = {"rejected_data_points": points, "error_message": message}
    return metrics_service_pb2.ExportMetricsServiceResponse(partial_success=partial)


def _is_log_record(field: Any) -> bool:
    return field.name == "log_records"


def _unparsed(protobuf: bytes) -> Any:
    """A request's resources, with each log record as bytes."""
    kind = wire.with_bytes(logs_service_pb2.ExportLogsServiceRequest, _is_log_record)
    return kind.FromString(protobuf).resource_logs


def _append(resources: Sequence[Any], batches: list[Batch]) -> list[ingest.Outcome]:
    by_app: dict[App, list[Group]] = defaultdict(list)
    for resource, batch in zip(resources, batches, strict=True):
        for group in resource.scope_logs:
            if records := group.log_records[:]:
                by_app[batch.app].append(Group(batch.resource, group.scope.name, records))
    if not by_app:
        return []
    lines, writes, start = as_lines([group for groups in by_app.values() for group in groups]), [], 0
    for app, groups in by_app.items():
        count = sum(len(group.records) for group in groups)
        writes.append((getattr(app, "log", None) or catalog.app_log(app), lines.slice(start, count)))
        start += count
    return ingest.append_many(writes)


def _holding(resources: Sequence[Any], scopes: str, records: str) -> list[Any]:
    """The resources that have any records, if the request is within its limits."""
    if len(resources) > MAX_RESOURCES:
        raise TooLarge(f"A request may hold at most {MAX_RESOURCES:,} resources.")
    holding, count, expanded = [], 0, 0
    for resource in resources:
        before, size = count, resource.resource.ByteSize()
        for group in getattr(resource, scopes):
            count += (own := len(getattr(group, records)))
            expanded += own * (size + group.scope.ByteSize())
        if count > before:
            holding.append(resource)
    if count > MAX_RECORDS or expanded > MAX_EXPANDED_BYTES:
        raise TooLarge(
            f"A request may hold at most {MAX_RECORDS:,} records, and {MAX_EXPANDED_BYTES // 2**20} MiB of "
            "resource attributes counted once for each record. Send smaller batches."
        )
    return holding


def _batches(key: Key, resources: Sequence[Any]) -> list[Batch]:
    """An empty batch for each resource, with its app and session."""
    attributes = [read_attributes(resource.resource.attributes) for resource in resources]
    session_ids = [_session_id(key, resource) for resource in attributes]
    sessions = key.project.sessions.in_bulk(set(filter(None, session_ids))) if any(session_ids) else {}
    if any(id and id not in sessions for id in session_ids):
        raise Invalid(f"{SESSION} names no session of this project.", param=SESSION)
    names = [app_name_from(str(resource.get(SERVICE) or "unknown_service")) for resource in attributes]
    if len(set(names)) > MAX_SERVICES:
        raise TooLarge(f"A request may hold at most {MAX_SERVICES:,} values of {SERVICE}.")
    apps = catalog.apps_with_logs(key.project, set(names))
    # In order, so that two requests that make the same apps cannot deadlock.
    apps |= {name: ensure_app(key.project, name) for name in sorted(set(names) - apps.keys())}
    return [
        Batch(
            app=apps[name], session=sessions.get(id), resource=resource | ({SESSION: str(id)} if id else {})
        )
        for resource, name, id in zip(attributes, names, session_ids, strict=True)
    ]


def _session_id(key: Key, resource: dict[str, Any]) -> Any:
    if (claimed := resource.get(SESSION)) in (None, ""):
        return key.session_id
    id = parse_uuid(str(claimed).strip())
    if key.session_id and id != key.session_id:
        raise Forbidden(f"{SESSION} names another session than this token's.", param=SESSION)
    if id is None:
        raise Invalid(f"{SESSION} must be a session's id, which is a UUID.", param=SESSION)
    return id


def _pass_to_watchers(key: Key, batches: list[Batch]) -> list[str]:
    problems = [problem for batch in batches for problem in screen(batch)]
    records_received.send(None, key=key, batches=batches)
    return problems


def _summary(problems: list[str]) -> str:
    return " ".join(list(dict.fromkeys(problems))[:5])
