"""Lines to OTLP log records, a column at a time."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord as Record

from logs import schema
from telemetry.otlp.columns import DELIMITED, delimited, fixed64, joined, scatter, tag, varint
from telemetry.otlp.lines import EVENT, INSTANCE, SERVICE, STREAM, VERSION
from telemetry.otlp.values import SPAN_ID_BYTES, TRACE_ID_BYTES, write_attributes

KIND = "sandscope.kind"
RESOURCE = {"project": "sandscope.project", "app": SERVICE, "instance": INSTANCE, "version": VERSION}
REQUEST = {
    "method": "http.request.method",
    "status": "http.response.status_code",
    "bytes": "http.response.size",
    "duration_ms": "sandscope.duration_ms",
    "request_id": "sbx.request.id",
}
# A key may occur only once in a record, so a line's own attributes give way to these.
TAKEN = {
    "output": {KIND, STREAM},
    "request": {KIND, "url.path", "url.query", *REQUEST.values()},
    "platform": {KIND, EVENT},
}


def write_lines(lines: pa.Table) -> ExportLogsServiceRequest:
    """`lines` has the columns of a stored line, and the names of its `project` and `app`."""
    line = dict(zip(lines.column_names, map(schema.whole, lines.columns), strict=True))
    records = delimited(logs_pb2.ScopeLogs.LOG_RECORDS_FIELD_NUMBER, _records(line))
    origins = lines.select(list(RESOURCE)).append_column("row", pa.array(np.arange(len(lines))))
    groups = origins.group_by(list(RESOURCE), use_threads=False).aggregate([("row", "list")])
    request = ExportLogsServiceRequest()
    for origin, rows in zip(groups.select(list(RESOURCE)).to_pylist(), groups["row_list"], strict=True):
        resource_logs = request.resource_logs.add()
        write_attributes(
            resource_logs.resource.attributes, {RESOURCE[name]: it for name, it in origin.items() if it}
        )
        scope_logs = resource_logs.scope_logs.add(scope={"name": "sandscope"})
        scope_logs.MergeFromString(schema.text_bytes(records.take(rows.values)).tobytes())
    return request


def _records(line: dict[str, pa.Array]) -> pa.Array:
    """Serialized messages merge when they are joined, so each field is written by itself."""
    parts = [
        fixed64(Record.TIME_UNIX_NANO_FIELD_NUMBER, line["ts"]),
        fixed64(Record.OBSERVED_TIME_UNIX_NANO_FIELD_NUMBER, line["received"]),
        delimited(Record.BODY_FIELD_NUMBER, _any_value(_bodies(line))),
        _each_value(line["kind"], lambda kind: _fields({KIND: kind})),
        _each_value(line["stream"], lambda stream: _fields({STREAM: stream})),
        _each_value(line["event"], lambda event: _fields({EVENT: event}, event_name=event)),
        _each_value(line["truncated"], lambda cut: _fields({"sandscope.truncated": True} if cut else {})),
        _each_value(line["status"], lambda status: _severity(status >= 500)),
        _where_set(line["path"], _path),
        *(_where_set(line[name], lambda it, key=key: _attribute(key, it)) for name, key in REQUEST.items()),
        _each_value(line["trace_id"], lambda text: _id("trace_id", text, TRACE_ID_BYTES)),
        _each_value(line["span_id"], lambda text: _id("span_id", text, SPAN_ID_BYTES)),
        _each_value(line["details"], _details),
        # Last, so that a line's own severity replaces that of its status.
        _each_value(pc.binary_join_element_wise(line["kind"], line["attributes"], " "), _own_attributes),
    ]
    return joined(*(part for part in parts if part is not None))


def _where_set(column: pa.Array, write: Callable[..., pa.Array]) -> pa.Array | None:
    if schema.is_empty(column):
        return None
    return scatter(np.flatnonzero(schema.flags(column.is_valid())), write(column.drop_null()), len(column))


def _each_value(column: pa.Array, write: Callable[[Any], bytes]) -> pa.Array | None:
    """Calls `write` once for each distinct value."""
    if schema.is_empty(column):
        return None
    coded = column.dictionary_encode()
    return pa.array(map(write, coded.dictionary.to_pylist()), pa.binary()).take(coded.indices)


def _bodies(line: dict[str, pa.Array]) -> pa.Array:
    if not line["message"].null_count:
        return line["message"]
    words = [line["method"], line["path"], line["status"].cast(pa.string())]
    summary = pc.utf8_trim(pc.binary_join_element_wise(*words, " ", null_handling="replace"), " ")
    return pc.coalesce(line["message"], line["event"], summary)


def _any_value(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return varint(AnyValue.INT_VALUE_FIELD_NUMBER, column)
    if pa.types.is_floating(column.type):
        return fixed64(AnyValue.DOUBLE_VALUE_FIELD_NUMBER, column)
    return delimited(AnyValue.STRING_VALUE_FIELD_NUMBER, column)


def _attribute(key: str, values: pa.Array) -> pa.Array:
    value = delimited(KeyValue.VALUE_FIELD_NUMBER, _any_value(values))
    return delimited(Record.ATTRIBUTES_FIELD_NUMBER, joined(KeyValue(key=key).SerializeToString(), value))


def _path(targets: pa.Array) -> pa.Array:
    halves = pc.split_pattern(targets, "?", max_splits=1)
    paths = _attribute("url.path", pc.list_element(halves, 0))
    queries = pc.list_slice(halves, 1, 2)
    rows = pc.list_parent_indices(queries).to_numpy()
    return joined(paths, scatter(rows, _attribute("url.query", queries.flatten()), len(targets)))


def _fields(attributes: dict[str, Any], **fields: Any) -> bytes:
    record = Record(**fields)
    write_attributes(record.attributes, attributes)
    return record.SerializeToString()


@cache
def _severity(failed: bool) -> bytes:
    name = "ERROR" if failed else "INFO"
    return _fields({}, severity_text=name, severity_number=f"SEVERITY_NUMBER_{name}")


def _id(name: str, text: str, size: int) -> bytes:
    """One id of another shape would make a receiver refuse the batch, so it goes as an attribute."""
    with suppress(ValueError):
        if len(raw := bytes.fromhex(text)) == size:
            return tag(Record.DESCRIPTOR.fields_by_name[name].number, DELIMITED) + bytes([size]) + raw
    return _fields({f"sandscope.{name}": text})


def _members(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict)
    except msgspec.MsgspecError, RecursionError:
        # Ingest may take more depth than is left to this call, and one line must not stop a feed.
        return {"json": text}


def _details(text: str) -> bytes:
    attributes: dict[str, Any] = {}
    for name, value in _members(text).items():
        if type(value) is dict:
            attributes |= {f"sandscope.{name}.{inner}": it for inner, it in value.items()}
        else:
            attributes[f"sandscope.{name}"] = value
    return _fields(attributes)


def _own_attributes(kind_and_json: str) -> bytes:
    """The severity that the receiver keeps among them goes back to its own fields."""
    kind, _, text = kind_and_json.partition(" ")
    attributes, severity = _members(text), {}
    for key in TAKEN[kind].intersection(attributes):
        del attributes[key]
    if type(attributes.get("severity_text")) is str:
        severity["severity_text"] = attributes.pop("severity_text")
    if type(number := attributes.get("severity_number")) is int and 0 < number <= 24:
        severity["severity_number"] = attributes.pop("severity_number")
    return _fields(attributes, **severity)
