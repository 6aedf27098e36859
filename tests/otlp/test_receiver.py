import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from core import sessions
from core.errors import Invalid
from telemetry.otlp import receiver, values, wire
from telemetry.traces import signals
from tests.conftest import client_with, key_client
from tests.otlp.messages import (
    JSON,
    MESSAGES,
    PROTOBUF,
    SPAN,
    TRACE,
    as_protobuf,
    document,
    pairs,
    record,
    send,
    span,
)

both = pytest.mark.parametrize("media", [PROTOBUF, JSON])


def lines(client, app="api"):
    response = client.get(f"/v1/apps/{app}/logs")
    return [json.loads(line) for line in b"".join(response).splitlines()]


def spans(client):
    return client.get(f"/v1/traces/{TRACE}").json()["spans"]


@both
@pytest.mark.parametrize("zipped", [False, True])
def test_a_log_record_becomes_a_line_of_an_app_made_on_first_sight(member, media, zipped):
    fields = {"timeUnixNano": "1700000000000000001", "severityText": "WARN", "severityNumber": 13}
    attributes = pairs({"log.iostream": "stderr", "rows": 3, "ok": False})
    sent = record("low disk", traceId=TRACE.upper(), spanId=SPAN, attributes=attributes, **fields)
    resource = {
        "service.name": "My Shop",
        "service.version": "v2",
        "service.instance.id": "i1",
        "host.name": "h",
    }
    response = send(member, "logs", document("logs", [sent], resource), media, zipped)
    assert (response.status_code, response["Content-Type"]) == (200, media)
    assert not response.said.HasField("partial_success")
    [line] = lines(member, "My-Shop")
    del line["cursor"]
    assert line == {
        "ts": "2023-11-14T22:13:20.000000001Z",
        "kind": "output",
        "instance": "i1",
        "version": "v2",
        "stream": "stderr",
        "message": "low disk",
        "trace_id": TRACE,
        "span_id": SPAN,
        "attributes": {
            "host.name": "h",
            "rows": 3,
            "ok": False,
            "severity_text": "WARN",
            "severity_number": 13,
        },
    }


def test_bodies_that_are_not_text_and_times_out_of_range_are_kept(member):
    records = [
        {"body": {"kvlistValue": {"values": pairs({"a": 1})}}},
        {"eventName": "started", "traceId": "00" * 16},
        record("", timeUnixNano=str(2**64 - 1)),
    ]
    assert send(member, "logs", document("logs", records)).status_code == 200
    stored = lines(member)
    assert [line.get("message", "") for line in stored] == ['{"a":1}', "started", ""]
    assert len({line["ts"] for line in stored}) == 1
    assert "trace_id" not in stored[1]


def test_text_that_is_not_unicode_does_not_cost_the_batch(member):
    sent = document("logs", [record("a?b"), record("nul\0")])
    protobuf = as_protobuf("logs", json.dumps(sent)).SerializeToString().replace(b"a?b", b"a\xffb")
    assert send(member, "logs", protobuf).status_code == 200
    assert (
        send(
            member, "logs", b"\xef\xbb\xbf" + json.dumps(sent).replace("?", r"\ud800").encode(), JSON
        ).status_code
        == 200
    )
    assert [line["message"] for line in lines(member)] == ["a\ufffdb", "nul\0"] * 2


@both
def test_spans_with_bad_ids_are_a_partial_success(member, media):
    good = span(kind=2, status={"code": 2, "message": "boom"}, links=[{"traceId": TRACE, "spanId": "01" * 8}])
    response = send(
        member, "traces", document("traces", [good, span(spanId="00" * 8), span(traceId="abcd")]), media
    )
    assert response.said.partial_success.rejected_spans == 2
    [stored] = spans(member)
    assert (stored["span_id"], stored["status"], stored["links"][0]["span_id"]) == (SPAN, "error", "01" * 8)


def test_secrets_in_spans_are_masked_as_in_lines(member, app):
    text = f"key {member.secret}"
    attributes = pairs({"note": text, "password": "hunter2-hunter2", "gen_ai.usage.input_tokens": 12345678})
    sent = span(
        name=text,
        attributes=attributes,
        events=[{"name": "e", "attributes": attributes}],
        status={"message": text},
    )
    send(member, "traces", document("traces", [sent], {"process.command_line": text}))
    send(member, "logs", document("logs", [record(text, attributes=attributes)]))
    [stored], [line] = spans(member), lines(member)
    assert member.secret not in json.dumps(stored)
    assert stored["name"] == line["message"]
    assert stored["attributes"].items() <= line["attributes"].items()


@both
def test_metrics_are_answered_as_not_stored(member, media):
    gauge = {"name": "g", "gauge": {"dataPoints": [{"asInt": 1}, {"asInt": 2}]}}
    partial = send(member, "metrics", document("metrics", [gauge]), media).said.partial_success
    assert partial.rejected_data_points == 2
    assert "not stored" in partial.error_message


@both
def test_errors_are_status_messages(member, reader, media):
    sent = document("logs", [record("x")])
    refusals = [
        send(client_with("wrong"), "logs", sent, media),
        send(reader, "logs", sent, media),
        send(member, "traces", b"\xff{", media),
        send(member, "logs", b"x", "text/plain"),
    ]
    assert [(it.status_code, it.said.code) for it in refusals] == [(401, 16), (403, 7), (400, 3), (415, 3)]
    assert all(it.said.message for it in refusals)


def test_search_still_answers_on_the_same_path(member):
    send(member, "logs", document("logs", [record("found")]))
    assert json.loads(b"".join(member.get("/v1/logs")))["app"] == "api"
    assert client_with("wrong").get("/v1/logs").json()["error"]["code"] == "invalid_api_key"


def test_another_projects_session_refuses_the_whole_request(outsider, session):
    sent = document("logs", [record("x")])
    sent["resourceLogs"] += document("logs", [record("y")], {"sandscope.session": str(session.id)})[
        "resourceLogs"
    ]
    response = send(outsider, "logs", sent)
    assert response.status_code == 400
    assert "sandscope.session" in response.said.message
    assert not outsider.key.project.apps.exists()


def test_a_sessions_token_writes_only_as_its_session(project, session, member):
    token, other = key_client(project, ["write"], session=session), str(sessions.create_session(project).id)
    assert (
        send(token, "traces", document("traces", [span()], {"sandscope.session": other})).status_code == 403
    )
    send(token, "traces", document("traces", [span()]))
    send(token, "logs", document("logs", [record("x", attributes=pairs({"sandscope.session": other}))]))
    assert (
        spans(member)[0]["session_id"]
        == lines(member)[0]["attributes"]["sandscope.session"]
        == str(session.id)
    )
    assert token.get("/v1/logs").status_code == token.get(f"/v1/traces/{TRACE}").status_code == 403


def test_lines_that_the_app_does_not_take_are_reported(member, app):
    member.patch("/v1/apps/api", {"logs": {"output": False}})
    assert (
        send(member, "logs", document("logs", [record("x")])).said.partial_success.rejected_log_records == 1
    )


def test_a_request_that_would_swell_is_too_large(member, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_EXPANDED_BYTES", 10_000)
    assert send(member, "logs", document("logs", [{}] * 20, {"big": "x" * 1000})).status_code == 413


@both
def test_watchers_see_only_marked_requests_and_strip_before_storage(member, monkeypatch, media):
    def check(seen):
        if "bad" in seen.attributes:
            raise Invalid("bad is negative.")

    def note(batches, **_):
        received.extend(seen.body for batch in batches for seen in batch.logs)

    for name, empty in (("_markers", set()), ("_strippers", []), ("_checks", [])):
        monkeypatch.setattr(signals, name, empty)
    signals.watch_agents(["prompt"], lambda seen: seen.attributes.pop("prompt", None), check)
    signals.records_received.connect(note)
    received = []
    send(member, "logs", document("logs", [record("plain")]), media)
    marked = [
        record("agent", attributes=pairs({"prompt": "canary"})),
        record("x", attributes=pairs({"bad": -1})),
    ]
    partial = send(member, "logs", document("logs", marked), media).said.partial_success
    assert (partial.rejected_log_records, partial.error_message, received) == (
        1,
        "bad is negative.",
        ["agent"],
    )
    assert "canary" not in json.dumps(lines(member))


@given(st.binary(max_size=60), st.sampled_from([PROTOBUF, JSON]))
def test_any_bytes_parse_or_are_invalid(body, media):
    kind = MESSAGES["traces"][0]
    try:
        assert isinstance(wire.parse(body, media, kind), kind)
    except Invalid as error:
        assert "ExportTraceServiceRequest" in error.message


leaves = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
)


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
def test_values_survive_the_round_trip(value):
    written = AnyValue()
    values.write_value(written, value)
    assert repr(values.plain(AnyValue.FromString(written.SerializeToString()))) == repr(value)


SDK_PROGRAM = """
import logging
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

tracers, loggers = TracerProvider(), LoggerProvider()
tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
loggers.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
with tracers.get_tracer("shop").start_as_current_span("checkout"):
    loggers.get_logger("shop").emit(body="paid")
"""


def test_the_official_sdk_and_a_chunked_body_reach_the_running_product(stack):
    member = stack.member()
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": stack.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{member.secret}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
        "OTEL_SERVICE_NAME": "api",
    }
    subprocess.run([sys.executable, "-c", SDK_PROGRAM], env=os.environ | variables, check=True)
    body = json.dumps(document("logs", [record("chunked")])).encode()
    assert (
        member.post("/v1/logs", content=iter([body[:9], body[9:]]), headers={"Content-Type": JSON}).json()
        == {}
    )
    paid, chunked = map(json.loads, member.get("/v1/apps/api/logs").text.splitlines())
    [checkout] = member.get(f"/v1/traces/{paid['trace_id']}").json()["spans"]
    assert (paid["message"], chunked["message"]) == ("paid", "chunked")
    assert (checkout["name"], checkout["span_id"]) == ("checkout", paid["span_id"])


@pytest.mark.django_db(transaction=True)
def test_logs_that_are_refused_make_no_app(member, project, settings):
    settings.MIN_FREE_DISK_BYTES = 2**62
    assert send(member, "logs", document("logs", [record("x")])).status_code == 503
    assert not project.apps.exists()
