"""The column codecs against protobuf's own runtime, one record at a time."""

import json

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from core.errors import TooLarge
from destinations.sources.line_records import write_lines
from logs import schema
from telemetry.otlp import values
from telemetry.otlp.lines import Group, as_lines

texts = st.text(max_size=8) | st.sampled_from(["stderr", "x" * 127, "é" * 9000, 'a"\\\n'])
leaves = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | texts | st.binary(max_size=4)
)
attributes = st.dictionaries(
    st.sampled_from(["", "a", 'b"\n', "host.name", "log.iostream"]), leaves | st.lists(leaves, max_size=2)
)
records = st.fixed_dictionaries(
    {"body": texts, "attributes": attributes},
    optional={
        "time_unix_nano": st.integers(0, 2**63 - 1),
        "observed_time_unix_nano": st.integers(0, 2**63 - 1),
        "severity_number": st.integers(-1, 24),
        "severity_text": st.sampled_from(["", "INFO"]),
        "flags": st.integers(0, 2**32 - 1),
        "dropped_attributes_count": st.integers(0, 2**32 - 1),
        "trace_id": st.binary(min_size=15, max_size=16),
        # Field 14; field 1000; a group; and the fields of a body and a key, with another wire type.
        "unknown": st.sampled_from(
            [b"\x72\x01x", b"\xc0\x3e\x01", b"\x6b\x2a\x00\x6c", b"\x28\x07", b"\x08\x07"]
        ),
    },
)


def serialized(body, attributes, unknown=b"", **fields):
    record = LogRecord(body={"string_value": body}, **fields)
    values.write_attributes(record.attributes, attributes)
    for message in (record.body, *record.attributes, *(pair.value for pair in record.attributes)):
        message.MergeFromString(unknown)
    return LogRecord.FromString(unknown + record.SerializeToString()).SerializeToString()


@settings(max_examples=150)
@given(st.lists(records, min_size=1, max_size=5), st.sampled_from([{}, {"host.name": "h"}]))
def test_records_are_read_as_they_were_written(written, resource):
    lines = as_lines([Group(resource, "", [serialized(**record) for record in written])])
    lines.validate(full=True)
    lines = schema.with_column(lines, "ts", lines["ts"].cast(pa.int64()))
    for record, line in zip(written, lines.to_pylist(), strict=True):
        expected = (
            resource
            | record["attributes"]
            | {key: it for key, it in record.items() if "severity" in key and it}
        )
        stream = expected.pop("log.iostream") if expected.get("log.iostream") == "stderr" else "stdout"
        stored = json.loads(line["attributes"] or "{}", object_pairs_hook=sorted)
        assert repr(stored) == repr(json.loads(msgspec.json.encode(expected), object_pairs_hook=sorted))
        assert (line["message"], line["stream"]) == (record["body"], stream)
        assert line["ts"] == (record.get("time_unix_nano") or record.get("observed_time_unix_nano") or None)
        assert line["trace_id"] == (values.read_id(record.get("trace_id", b""), 16) or None)


def test_a_record_with_too_many_attributes_is_refused():
    with pytest.raises(TooLarge):
        as_lines([Group({}, "", [serialized("", dict.fromkeys(map(str, range(3000))))])])


lines = st.fixed_dictionaries(
    {"ts": st.integers(0, 2**63 - 1), "kind": st.just("request"), "message": texts, "app": st.just("api")},
    optional={
        "bytes": st.integers(0, 2**63 - 1),
        "duration_ms": st.floats(0, 1e15),
        "request_id": texts,
        "path": st.text("/a?", max_size=4),
        "trace_id": st.sampled_from(["ab" * 16, "not hex"]),
    },
)


@given(st.lists(lines, min_size=2, max_size=6))
def test_lines_are_written_as_protobuf_reads_them(written):
    columns = pa.schema([*schema.STORED, ("app", pa.string()), ("project", pa.string())])
    table = pa.Table.from_pylist([line | {"received": 1} for line in written], columns)
    [resource] = write_lines(table[1:]).resource_logs
    for line, record in zip(written[1:], resource.scope_logs[0].log_records, strict=True):
        read = values.read_attributes(record.attributes)
        assert (record.time_unix_nano, record.body.string_value) == (line["ts"], line["message"])
        names = {
            "bytes": "http.response.size",
            "duration_ms": "sandscope.duration_ms",
            "request_id": "sbx.request.id",
        }
        assert [read.get(key) for key in names.values()] == [line.get(name) for name in names]
        assert "?".join(read[key] for key in ("url.path", "url.query") if key in read) == line.get("path", "")
        assert (record.trace_id.hex() or read.get("sandscope.trace_id")) == line.get("trace_id")
