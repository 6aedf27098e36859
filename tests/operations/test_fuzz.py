"""Valid input with bytes changed at random gets an answer or a refusal, never a crash.

FUZZ_EXAMPLES=5000 makes it a deep run.
"""

import os
from datetime import UTC

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from diagnostics.times import parse_time
from telemetry.otlp.values import write_attributes, write_value
from tests.logs.lines import LOG, body_of, ndjson, post, read, write

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)))
LINES = [
    {"ts": "2026-01-01T00:00:00.123456789+01:00", "message": "naïve \x1b[31m", "attributes": {"a": [1, {}]}},
    {"kind": "request", "method": "GET", "path": "/", "status": 500, "duration_ms": 1.5, "wake": {"ms": 1}},
    {"kind": "platform", "event": "logs.gap", "lines": 3, "trace_id": "ab" * 16, "other": None},
]
QUERY = {
    "since": "2026-01-01T00:00:00.5Z",
    "until": "1h30m",
    "status": ">=400",
    "kind": "output,request",
    "path": "/a*",
    "icontains": "naïve (a)",
    "tail": "10",
}


def mutated(valid):
    """It with a few short runs of bytes replaced."""
    pieces = st.binary(max_size=3) | st.text('{}[]",:\\\n-+.e0123456789', max_size=12).map(str.encode)
    edits = st.lists(st.tuples(st.integers(0, len(valid)), st.integers(0, 3), pieces), min_size=1, max_size=4)

    def apply(chosen):
        data = bytearray(valid)
        for at, length, replacement in chosen:
            data[at : at + length] = replacement
        return bytes(data)

    return edits.map(apply)


def otlp_logs():
    request = ExportLogsServiceRequest()
    resource = request.resource_logs.add()
    write_attributes(resource.resource.attributes, {"service.name": "api"})
    records = resource.scope_logs.add().log_records
    for body in ("text", {"nested": [1, 2.5, True]}, 7):
        record = records.add(
            time_unix_nano=10**18, severity_text="INFO", trace_id=b"t" * 16, span_id=b"s" * 8
        )
        write_value(record.body, body)
        write_attributes(record.attributes, {"name": "é", "count": -1, "ratio": 0.5})
    return request.SerializeToString()


def test_each_line_of_a_damaged_batch_is_stored_or_counted(member, app):
    stored = []

    @fuzz
    @given(mutated(ndjson(LINES).encode()))
    def check(body):
        answer = post(member, body)
        assert answer.status_code in (200, 400)
        stored.append(answer.json().get("accepted", 0))

    check()
    assert len(read(member, limit=100_000)) == sum(stored)


def test_damaged_protobuf_is_stored_readably_or_refused(member):
    @fuzz
    @given(mutated(otlp_logs()))
    def check(body):
        assert member.post("/v1/logs", body, content_type="application/x-protobuf").status_code in (200, 400)

    check()
    assert read(member, "/v1/logs", limit=100_000)


def test_a_damaged_filter_or_cursor_is_understood_or_named(member, app):
    write(member, LINES)
    query = QUERY | {"cursor": read(member)[0]["cursor"]}

    @fuzz
    @given(st.one_of([st.tuples(st.just(name), mutated(value.encode())) for name, value in query.items()]))
    def check(parameter):
        answer = member.get(LOG, dict([parameter]))
        if answer.status_code == 200:
            body_of(answer)
        else:
            assert (answer.status_code, answer.json()["error"]["param"]) == (400, parameter[0])

    check()


@fuzz
@given(mutated(b"2026-10-01T10:00:00.250+05:30"))
def test_a_damaged_time_is_a_moment_or_nothing(text):
    moment = parse_time(text.decode(errors="replace"))
    assert moment is None or moment.astimezone(UTC) == moment
