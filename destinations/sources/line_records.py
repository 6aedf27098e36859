"""Lines, as OTLP log records. This runs for every line exported, so it is written for speed."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1 import logs_pb2

from telemetry.otlp.logs import INSTANCE, SERVICE, STREAM, VERSION
from telemetry.otlp.values import SPAN_ID_BYTES, TRACE_ID_BYTES, write_attributes

_decode = msgspec.json.Decoder().decode


class Line(NamedTuple):
    """After the first two, the columns of a stored line."""

    project: str
    app: str
    instance: str | None
    version: str | None
    ts: int
    received: int
    kind: str
    stream: str | None
    message: str | None
    method: str | None = None
    path: str | None = None
    status: int | None = None
    duration_ms: float | None = None
    bytes: int | None = None
    request_id: str | None = None
    event: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    truncated: bool | None = None
    attributes: str | None = None
    details: str | None = None


def lines_of(table: pa.Table, project: str, apps: list[str]) -> list[Line]:
    """`apps` has a name for each row."""
    columns = [[project] * len(table), apps]
    for name in Line._fields[2:]:
        column = table[name].cast(pa.int64()) if name in ("ts", "received") else table[name]
        columns.append([None] * len(table) if column.null_count == len(table) else column.to_pylist())
    return list(map(Line._make, zip(*columns, strict=True)))


def write_lines(lines: Sequence[Line]) -> ExportLogsServiceRequest:
    request = ExportLogsServiceRequest()
    adders: dict[Any, Any] = {}
    for line in lines:
        if (add := adders.get(origin := line[:4])) is None:
            resource_logs = request.resource_logs.add()
            known = zip(("sandscope.project", SERVICE, INSTANCE, VERSION), origin, strict=True)
            write_attributes(resource_logs.resource.attributes, {key: it for key, it in known if it})
            add = adders[origin] = resource_logs.scope_logs.add(scope={"name": "sandscope"}).log_records.add
        _write(add(), line)
    return request


@cache
def _template(kind: str, stream: str | None) -> logs_pb2.LogRecord:
    record = logs_pb2.LogRecord()
    write_attributes(record.attributes, {"sandscope.kind": kind} | ({STREAM: stream} if stream else {}))
    return record


def _write(record: Any, line: Line) -> None:
    record.CopyFrom(_template(line.kind, line.stream))
    record.time_unix_nano = line.ts
    record.observed_time_unix_nano = line.received
    attributes = _own_attributes(record, line.attributes) if line.attributes else {}
    body = line.message
    if line.method or line.path or line.status is not None:
        _describe_request(record, line, attributes)
        body = body or " ".join(str(part) for part in (line.method, line.path, line.status) if part)
    if line.event:
        record.event_name = attributes["event.name"] = line.event
    record.body.string_value = body or line.event or ""
    if line.duration_ms is not None:
        attributes["sandscope.duration_ms"] = line.duration_ms
    if line.bytes is not None:
        attributes["http.response.size"] = line.bytes
    if line.request_id:
        attributes["sbx.request.id"] = line.request_id
    if line.truncated:
        attributes["sandscope.truncated"] = True
    if line.trace_id:
        record.trace_id = _id(line.trace_id, TRACE_ID_BYTES, "sandscope.trace_id", attributes)
    if line.span_id:
        record.span_id = _id(line.span_id, SPAN_ID_BYTES, "sandscope.span_id", attributes)
    if line.details:
        for name, value in _decode(line.details).items():
            if type(value) is dict:
                attributes |= {f"sandscope.{name}.{inner}": it for inner, it in value.items()}
            else:
                attributes[f"sandscope.{name}"] = value
    if attributes:
        write_attributes(record.attributes, attributes)


def _own_attributes(record: Any, text: str) -> dict[str, Any]:
    """The severity that the receiver keeps among them goes back to its own fields."""
    try:
        attributes = _decode(text)
    except (msgspec.MsgspecError, RecursionError):
        # Ingest takes a little more depth than is left to this call, and one line must not stop a feed.
        return {"sandscope.attributes": text}
    if type(attributes.get("severity_text")) is str:
        record.severity_text = attributes.pop("severity_text")
    if type(number := attributes.get("severity_number")) is int and 0 < number <= 24:
        record.severity_number = attributes.pop("severity_number")
    # A key may occur only once, and the template has these.
    for pair in record.attributes[:] if "sandscope.kind" in attributes or STREAM in attributes else ():
        attributes.pop(pair.key, None)
    return attributes


def _describe_request(record: Any, line: Line, attributes: dict[str, Any]) -> None:
    if line.method:
        attributes["http.request.method"] = line.method
    if line.path:
        attributes["url.path"], _, query = line.path.partition("?")
        if query:
            attributes["url.query"] = query
    if line.status is not None:
        attributes["http.response.status_code"] = line.status
        if not record.severity_number and not record.severity_text:
            failed = line.status >= 500
            record.severity_number = (
                logs_pb2.SEVERITY_NUMBER_ERROR if failed else logs_pb2.SEVERITY_NUMBER_INFO
            )
            record.severity_text = "ERROR" if failed else "INFO"


def _id(text: str, size: int, name: str, attributes: dict[str, Any]) -> bytes:
    """One id of another shape would make a receiver refuse the batch, so it goes as an attribute."""
    try:
        if len(raw := bytes.fromhex(text)) == size:
            return raw
    except ValueError:
        pass
    attributes[name] = text
    return b""
