"""OTLP log records, to lines. This runs for every record received, so it is written for speed."""

from typing import Any

import msgspec
import pyarrow as pa

from logs.schema import LINE
from telemetry.otlp.values import SPAN_ID_BYTES, TRACE_ID_BYTES, plain, read_attributes, read_id, read_scope
from telemetry.traces.records import Attributes, LogRecord
from telemetry.traces.signals import Batch

# Resource attributes that become a line's own fields.
SERVICE, INSTANCE, VERSION = "service.name", "service.instance.id", "service.version"
SESSION = "sandscope.session"
STREAM = "log.iostream"
LATEST_NS = 2**63 - 1

_encode = msgspec.json.Encoder().encode


def read_logs(resource_logs: Any, batch: Batch) -> None:
    for group in resource_logs.scope_logs:
        scope = read_scope(group.scope)
        batch.logs.extend(
            [
                LogRecord(
                    record.time_unix_nano or record.observed_time_unix_nano,
                    record.body.string_value or plain(record.body),
                    record.event_name,
                    record.severity_number,
                    record.severity_text,
                    read_id(trace_id, TRACE_ID_BYTES) if (trace_id := record.trace_id) else "",
                    read_id(record.span_id, SPAN_ID_BYTES) if trace_id else "",
                    read_attributes(pairs) if (pairs := record.attributes) else {},
                    scope,
                )
                for record in group.log_records[:]
            ]
        )


def as_lines(batch: Batch) -> pa.Table:
    records, resource = batch.logs, batch.resource
    shared = {key: value for key, value in resource.items() if key not in (SERVICE, INSTANCE, VERSION)}
    columns = {
        "ts": [(time if time < LATEST_NS else LATEST_NS) or None for time in [it.time_ns for it in records]],
        "message": [body if type(body := it.body) is str else _as_text(it) for it in records],
        "stream": [_stream(it.attributes) if STREAM in it.attributes else None for it in records],
        "trace_id": [it.trace_id or None for it in records],
        "span_id": [it.span_id or None for it in records],
        "attributes": [_attributes(it, shared) for it in records],
    }
    arrays = {name: pa.array(values, LINE.field(name).type) for name, values in columns.items()}
    for name, key in (("instance", INSTANCE), ("version", VERSION)):
        if resource.get(key) is not None:
            arrays[name] = pa.repeat(str(resource[key]), len(records))
    return pa.table(arrays)


def _as_text(record: LogRecord) -> str:
    if record.body is None:
        return record.event_name or str(record.attributes.get("event.name", ""))
    return (
        record.body.decode(errors="replace") if type(record.body) is bytes else _encode(record.body).decode()
    )


def _stream(attributes: Attributes) -> str | None:
    return attributes.pop(STREAM) if attributes[STREAM] in ("stdout", "stderr") else None


def _attributes(record: LogRecord, shared: Attributes) -> bytes | None:
    merged = shared | record.attributes
    if record.severity_text:
        merged["severity_text"] = record.severity_text
    if record.severity_number:
        merged["severity_number"] = record.severity_number
    if record.event_name:
        merged.setdefault("event.name", record.event_name)
    if record.scope and record.scope.name:
        merged["otel.scope.name"] = record.scope.name
    if SESSION in shared:
        # A record cannot claim another session than its resource's, which was checked.
        merged[SESSION] = shared[SESSION]
    return _encode(merged) if merged else None
