"""What is sent of lines, and what becomes of each answer."""

import json
from datetime import timedelta
from email.utils import format_datetime

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from core import applications, outbound
from core.audit import SYSTEM
from destinations import transport
from destinations.models import Feed
from logs import catalog, ingest
from tests.destinations.conftest import attributes_of, events, export, status, write
from tests.otlp.messages import MESSAGES, SPAN, TRACE

REQUEST = {
    "kind": "request",
    "method": "GET",
    "path": "/cart?id=1",
    "status": 503,
    "duration_ms": 1.5,
    "bytes": 7,
}


@pytest.mark.parametrize("protocol, compression", [("http/protobuf", "gzip"), ("http/json", "none")])
def test_each_kind_of_line_as_a_log_record(create, member, app, collector, protocol, compression):
    write(app, "before the destination")
    create(protocol=protocol, compression=compression)
    attributes = {"n": 1, "severity_text": "WARN", "severity_number": 13}
    output = {
        "ts": "2023-11-14T22:13:20.000000001Z",
        "message": "héllo",
        "stream": "stderr",
        "attributes": attributes,
    }
    traced = {"trace_id": TRACE, "span_id": SPAN, "request_id": "r1", "wake": {"from": "paused", "ms": 4}}
    write(
        app,
        output | {"instance": "i1", "version": "v1"},
        REQUEST | traced,
        {"kind": "platform", "event": "instance.started"},
    )
    export()
    (resource, printed), (_, request), (_, platform) = collector.records("logs")
    assert resource == {
        "service.name": "api",
        "service.instance.id": "i1",
        "service.version": "v1",
        "sandscope.project": "acme",
    }
    assert (printed.time_unix_nano, printed.body.string_value) == (1700000000000000001, "héllo")
    assert (printed.severity_text, printed.severity_number) == ("WARN", 13)
    assert attributes_of(printed.attributes) == {"sandscope.kind": "output", "log.iostream": "stderr", "n": 1}
    assert (request.trace_id.hex(), request.span_id.hex(), request.severity_number) == (TRACE, SPAN, 17)
    assert attributes_of(request.attributes) == {
        "sandscope.kind": "request",
        "http.request.method": "GET",
        "url.path": "/cart",
        "url.query": "id=1",
        "http.response.status_code": 503,
        "http.response.size": 7,
        "sbx.request.id": "r1",
        "sandscope.duration_ms": 1.5,
        "sandscope.wake.from": "paused",
        "sandscope.wake.ms": 4,
    }
    assert platform.event_name == platform.body.string_value == "instance.started"
    assert (collector.calls[-1].headers["Content-Encoding"] or "none") == compression
    assert (status(member)["today"]["sent"]["logs"], status(member)["pending"]) == (3, 0)


def test_only_the_chosen_kinds_and_apps_are_sent(create, member, project, app, session, collector):
    other = applications.create_app(project, "other", actor=SYSTEM)
    create(apps=["api", "later"], kinds=["output"])
    write(app, "api", REQUEST)
    write(other, "while not chosen")
    write(applications.create_app(project, "later", actor=SYSTEM), "later")
    member.patch("/v1/destinations/sink", {"apps": "all"})
    write(other, "other")
    ingest.append(catalog.command_log(session), [{"message": "a sandbox's own output"}])
    assert status(member)["pending"] == 3
    export()
    assert sorted(collector.messages) == ["api", "later", "other"]
    assert status(member)["today"]["sent"]["logs"] == 3


def test_a_line_with_an_old_time_is_fresh_by_its_receipt(create, app, collector):
    create()
    write(app, "now")
    export()
    write(app, {"message": "old", "ts": "2001-01-01T00:00:00Z"})
    export()
    assert collector.messages == ["now", "old"]


def test_lines_that_are_not_kept_are_sent_and_no_read_is_audited(create, member, app, collector):
    create(kinds=["output"])
    member.patch("/v1/apps/api", {"logs": {"keep": False}})
    write(app, "brief")
    export()
    assert collector.messages == ["brief"]
    assert member.get("/v1/audit?action=log.read").json()["data"] == []


def test_today_starts_again_at_midnight_utc(create, member, app, clock):
    create()
    write(app, "one")
    export()
    clock.shift(timedelta(hours=11, minutes=59))
    assert status(member)["today"]["sent"]["logs"] == 1
    clock.shift(60)
    assert status(member)["today"]["sent"]["logs"] == 0


def test_a_lines_attributes_cannot_pass_for_its_own_fields(create, app, collector):
    create()
    write(app, {"message": "printed", "attributes": {"sandscope.kind": "request"}})
    export()
    [(_, record)] = collector.records("logs")
    kinds = [pair.value.string_value for pair in record.attributes if pair.key == "sandscope.kind"]
    assert kinds == ["output"]


def test_deleted_lines_are_not_sent(create, member, app, collector, clock):
    create()
    write(app, "private")
    clock.shift(1)
    member.delete("/v1/apps/api/logs?before=" + timezone.now().strftime("%FT%TZ"))
    write(app, "later")
    export()
    assert (collector.messages, status(member)["today"]["not_sent"]) == (["later"], {})


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_a_partial_success_is_counted_and_not_retried(create, member, app, collector, clock, protocol):
    create(protocol=protocol)
    body = MESSAGES["logs"][1](
        partial_success={"rejected_log_records": 2, "error_message": "too old"}
    ).SerializeToString()
    if protocol == "http/json":
        body = json.dumps({"partialSuccess": {"rejectedLogRecords": "2", "errorMessage": "too old"}}).encode()
    collector.answer = lambda call: (200, {}, body)
    write(app, *"abcde")
    export()
    clock.shift(60)
    export()
    assert collector.messages == list("abcde")
    assert status(member)["today"] == {
        "sent": {"logs": 3, "metrics": 0, "traces": 0},
        "not_sent": {"rejected": 2},
    }
    assert "too old" in status(member)["last_error"]


@pytest.mark.parametrize("answer", [204, (200, {}, b"OK")])
def test_any_2xx_is_a_success(create, member, app, collector, answer):
    create()
    collector.answer = lambda call: answer
    write(app, "one")
    export()
    assert (status(member)["today"]["sent"]["logs"], status(member)["last_error"]) == (1, None)


def test_a_batch_that_is_too_large_is_split(create, member, app, collector):
    create(compression="none")
    collector.answer = lambda call: 413 if len(call.body) > 100_000 else 200
    lines = [f"{number} " + "word " * 200 for number in range(2000)]
    write(app, *lines[:1000], "long " * 30_000, *lines[1000:])
    export()
    assert collector.messages == lines
    assert status(member)["today"]["not_sent"] == {"rejected": 1}
    assert max(len(call.body) for call in collector.calls) <= 4_000_000
    assert status(member)["state"] == "ok"


@pytest.mark.parametrize("code", [400, 401, 404, 500, 307])
def test_other_statuses_are_rejections(create, member, app, collector, second, clock, code):
    create()
    collector.answer = lambda call: (code, {"Location": f"{second.url}/v1/logs"}, b"")
    write(app, "refused")
    export()
    assert (status(member)["state"], status(member)["today"]["not_sent"]) == ("failing", {"rejected": 1})
    collector.answer = lambda call: 200
    write(app, "taken")
    export()
    assert (collector.messages, second.calls) == (["taken"], [])
    assert events(member) == ["destination.failing", "destination.recovered"]


@pytest.mark.parametrize("code", [429, 502, 503, 504, None])
def test_retryable_failures_are_retried(create, member, app, collector, clock, code):
    create()
    collector.answer = lambda call: code
    write(app, "one")
    export()
    assert (status(member)["state"], status(member)["pending"]) == ("retrying", 1)
    collector.answer = lambda call: 200
    clock.shift(2)
    export()
    assert (collector.messages, status(member)["state"], events(member)) == (["one"], "ok", [])


@pytest.mark.parametrize(
    "asked, wait", [("40", 40), ("date", 40), ("999999999999", 120), ("soon", 1), ("-5", 1)]
)
def test_retry_after_is_honoured_within_a_bound(create, app, collector, clock, asked, wait):
    create()
    if asked == "date":
        asked = format_datetime(timezone.now() + timedelta(seconds=40), usegmt=True)
    collector.answer = lambda call: (429, {"Retry-After": asked}, b"")
    write(app, "one")
    export()
    collector.answer = lambda call: 200
    clock.shift(wait - 10)
    export()
    assert collector.messages == []
    clock.shift(11)
    export()
    assert collector.messages == ["one"]


@given(st.text() | st.from_regex(r"\w{3}, \d+ Jan \d+ \d+:\d+:\d+ [+-]\d+", fullmatch=True))
def test_any_retry_after_is_bounded(text):
    wait = transport.retry_after(outbound.Reply(429, {"Retry-After": text}, b""))
    assert wait is None or 0 < wait <= transport.MAX_RETRY_AFTER_SECONDS


def test_many_logs_share_batches_and_each_keeps_its_order(create, project, collector):
    create()
    Feed.objects.update(max_bytes=5000)
    expected = {}
    for number in range(12):
        app = applications.create_app(project, f"app-{number}", actor=SYSTEM)
        expected[app.name] = [f"{number} {line}" for line in range(number * 7 + 1)]
        write(app, *expected[app.name][:3])
        write(app, *expected[app.name][3:])
    export()
    received = {}
    for resource, record in collector.records("logs"):
        received.setdefault(resource["service.name"], []).append(record.body.string_value)
    assert received == expected
    assert max(len(request.resource_logs) for request in collector.requests("logs")) > 1
