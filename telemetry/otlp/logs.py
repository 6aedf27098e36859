"""OTLP log records, to and from plain objects. Only requests that hold agents' events come this way."""

from itertools import groupby
from typing import Any

from telemetry.otlp.values import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    plain,
    read_attributes,
    read_id,
    read_scope,
    write_attributes,
    write_value,
)
from telemetry.traces.records import LogRecord, Scope
from telemetry.traces.signals import Batch


def read_logs(resource_logs: Any, batch: Batch) -> None:
    for group in resource_logs.scope_logs:
        scope = read_scope(group.scope)
        batch.logs.extend(
            LogRecord(
                time_ns=record.time_unix_nano or record.observed_time_unix_nano,
                body=plain(record.body),
                event_name=record.event_name,
                severity_number=record.severity_number,
                severity_text=record.severity_text,
                trace_id=read_id(record.trace_id, TRACE_ID_BYTES),
                span_id=read_id(record.span_id, SPAN_ID_BYTES),
                attributes=read_attributes(record.attributes),
                scope=scope,
            )
            for record in group.log_records
        )


def replace_logs(resource_logs: Any, batch: Batch) -> None:
    """Puts a batch's records, as they are now, in place of those that they were read from."""
    del resource_logs.scope_logs[:]
    for scope, records in groupby(batch.logs, lambda record: record.scope or Scope()):
        add = resource_logs.scope_logs.add(scope={"name": scope.name}).log_records.add
        for record in records:
            written = add(
                time_unix_nano=record.time_ns,
                event_name=record.event_name,
                severity_number=record.severity_number,
                severity_text=record.severity_text,
                trace_id=bytes.fromhex(record.trace_id),
                span_id=bytes.fromhex(record.span_id),
            )
            write_value(written.body, record.body)
            write_attributes(written.attributes, record.attributes)
