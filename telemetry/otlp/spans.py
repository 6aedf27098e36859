"""Spans, to and from OTLP."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from telemetry.otlp.values import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    read_attributes,
    read_id,
    read_scope,
    write_attributes,
)
from telemetry.traces.records import SpanEvent, SpanLink, SpanRecord
from telemetry.traces.signals import Batch


def read_spans(resource_spans: Any, batch: Batch) -> int:
    """Adds a resource's spans to the batch. Returns how many it left out for want of valid ids."""
    rejected = 0
    for group in resource_spans.scope_spans:
        scope = read_scope(group.scope)
        for span in group.spans:
            trace_id, span_id = read_id(span.trace_id, TRACE_ID_BYTES), read_id(span.span_id, SPAN_ID_BYTES)
            if not (trace_id and span_id):
                rejected += 1
                continue
            record = SpanRecord(
                app_id=batch.app.id,
                session_id=batch.session.id if batch.session else None,
                trace_id=trace_id,
                span_id=span_id,
                parent_span_id=read_id(span.parent_span_id, SPAN_ID_BYTES),
                trace_state=span.trace_state,
                flags=span.flags,
                name=span.name,
                kind=span.kind,
                start_ns=span.start_time_unix_nano,
                end_ns=span.end_time_unix_nano,
                status=span.status.code,
                status_message=span.status.message,
                attributes=read_attributes(span.attributes),
                events=[
                    SpanEvent(event.name, event.time_unix_nano, read_attributes(event.attributes))
                    for event in span.events[:]
                ],
                links=[
                    SpanLink(
                        link.trace_id.hex(),
                        link.span_id.hex(),
                        link.trace_state,
                        read_attributes(link.attributes),
                    )
                    for link in span.links[:]
                    if read_id(link.trace_id, TRACE_ID_BYTES) and read_id(link.span_id, SPAN_ID_BYTES)
                ],
                scope=scope,
                resource=batch.resource,
            )
            batch.spans.append(record)
    return rejected


def write_spans(spans: Iterable[SpanRecord]) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    for (resource, scope), alike in groupby(spans, lambda span: (span.resource, span.scope)):
        resource_spans = request.resource_spans.add()
        write_attributes(resource_spans.resource.attributes, resource)
        group = resource_spans.scope_spans.add()
        if scope:
            group.scope.name, group.scope.version = scope.name, scope.version
            write_attributes(group.scope.attributes, scope.attributes)
        for record in alike:
            _write_span(group.spans, record)
    return request


def _write_span(spans: Any, record: SpanRecord) -> None:
    span = spans.add(
        trace_id=bytes.fromhex(record.trace_id),
        span_id=bytes.fromhex(record.span_id),
        parent_span_id=bytes.fromhex(record.parent_span_id),
        trace_state=record.trace_state,
        flags=record.flags,
        name=record.name,
        kind=record.kind,
        start_time_unix_nano=record.start_ns,
        end_time_unix_nano=record.end_ns,
        status={"code": record.status, "message": record.status_message},
    )
    write_attributes(span.attributes, record.attributes)
    for event in record.events:
        added = span.events.add(name=event.name, time_unix_nano=event.time_ns)
        write_attributes(added.attributes, event.attributes)
    for link in record.links:
        added = span.links.add(
            trace_id=bytes.fromhex(link.trace_id),
            span_id=bytes.fromhex(link.span_id),
            trace_state=link.trace_state,
        )
        write_attributes(added.attributes, link.attributes)
