"""Spans and metrics."""

import json
import time

import pytest

from core import applications, sessions
from core.audit import SYSTEM
from telemetry import samples
from telemetry.samples import Sample
from telemetry.traces import store
from tests.destinations.conftest import attributes_of, export, export_for, status, write
from tests.otlp import messages
from tests.otlp.messages import SPAN, TRACE
from tests.otlp.test_store import span


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_a_span_leaves_as_it_came(create, member, collector, protocol):
    create(signals=["traces"], protocol=protocol)
    extras = {
        "parentSpanId": "02" * 8,
        "kind": 2,
        "status": {"code": 2, "message": "boom"},
        "attributes": messages.pairs({"n": 1, "ratio": 0.5}),
        "events": [{"name": "woken", "timeUnixNano": "5"}],
        "links": [{"traceId": "03" * 16, "spanId": "04" * 8}],
    }
    sent = messages.document("traces", [messages.span(**extras)])
    messages.send(member, "traces", sent)
    export()
    [(resource, exported)] = collector.records("traces")
    assert (
        exported == messages.as_protobuf("traces", json.dumps(sent)).resource_spans[0].scope_spans[0].spans[0]
    )
    assert resource["service.name"] == "api"
    if protocol == "http/json":
        [written] = json.loads(collector.calls[-1].body)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        assert (written["traceId"], written["spanId"], written["kind"], written["status"]["code"]) == (
            TRACE,
            SPAN,
            2,
            2,
        )
    else:
        assert bytes.fromhex(TRACE) in collector.calls[-1].body


def test_a_spans_resource_names_its_app_and_project_as_its_lines_do(create, member, collector):
    create(signals=["logs", "traces"])
    claimed = {"service.name": "My Shop", "sandscope.project": "rival"}
    messages.send(member, "traces", messages.document("traces", [messages.span()], claimed))
    messages.send(member, "logs", messages.document("logs", [messages.record("hi")], claimed))
    export()
    resources = [resource for signal in ("logs", "traces") for resource, _ in collector.records(signal)]
    assert resources == [{"service.name": "My-Shop", "sandscope.project": "acme"}] * 2


def test_spans_dropped_by_a_node_or_left_waiting_are_counted(create, member, project, app, collector, clock):
    store.store_spans(project, [span(app, 1)], dropped=7)
    create(signals=["traces", "logs"], apps=["api"])
    collector.answer = lambda call: 503 if call.path.endswith("traces") else 200
    other = applications.create_app(project, "other", actor=SYSTEM)
    store.store_spans(project, [span(app, 2), span(other, 3)], dropped=2)
    write(app, "not held up")
    export()
    assert (collector.messages, status(member)["signals"]["traces"]["pending"]) == (["not held up"], 1)
    export_for(clock, 720, step=240)
    collector.answer = lambda call: 200
    store.store_spans(project, [span(app, number) for number in range(4, 3004)])
    clock.shift(20)
    export()
    assert [int.from_bytes(it.span_id) for _, it in collector.records("traces")] == list(range(4, 3004))
    assert status(member)["signals"]["traces"]["dropped"] == 3
    assert status(member)["today"]["not_sent"] == {"destination_down": 1}


def points(collector, name):
    found = [getattr(it, it.WhichOneof("data")) for _, it in collector.records("metrics") if it.name == name]
    return [point for data in found for point in data.data_points]


def request(milliseconds, **fields):
    return {
        "kind": "request",
        "method": "GET",
        "path": "/",
        "status": 200,
        "duration_ms": milliseconds,
        **fields,
    }


@pytest.mark.parametrize(
    "temporality, number, counts", [("cumulative", 2, [2, 3, 3]), ("delta", 1, [2, 1, 0])]
)
def test_requests_are_counted_once_even_if_late(
    create, member, app, collector, clock, temporality, number, counts
):
    write(app, request(1))
    create(signals=["metrics"], temporality=temporality, protocol="http/json")
    write(app, request(100), request(3000))
    first_minute = time.time_ns()
    for late in ([request(1, ts=first_minute)], [], []):
        clock.shift(70)
        export()
        write(app, *late)
    sums = points(collector, "sandscope.app.requests")
    assert [point.as_int for point in sums] == counts
    assert attributes_of(sums[0].attributes) == {"sandscope.status_class": "2xx"}
    assert sums[1].start_time_unix_nano == (
        sums[0].time_unix_nano if number == 1 else sums[0].start_time_unix_nano
    )
    assert {
        it.sum.aggregation_temporality for _, it in collector.records("metrics") if it.HasField("sum")
    } == {number}
    histogram = points(collector, "http.server.request.duration")[0]
    filled = [
        bound
        for bound, count in zip(histogram.explicit_bounds, histogram.bucket_counts, strict=False)
        if count
    ]
    assert (histogram.count, histogram.sum, filled) == (2, pytest.approx(3.1), [0.1, 5])
    exported = [getattr(it, it.WhichOneof("data")).data_points for _, it in collector.records("metrics")]
    assert status(member)["today"]["sent"]["metrics"] == sum(map(len, exported))


def sample(session, tokens, age=0):
    figures = {
        "cpu_used_us": 15 * 10**6,
        "cpu_elapsed_us": 30 * 10**6,
        "memory_bytes": 2**20,
        "input_tokens": tokens,
    }
    return session.id, None, Sample(int((time.time() - age) * 1000), started_ns=1, **figures)


@pytest.mark.parametrize(
    "temporality, seconds, tokens",
    [("cumulative", [15, 30, 45], [10, 25, 25]), ("delta", [15, 15, 15], [10, 15, 0])],
)
def test_sessions_samples(create, project, collector, clock, temporality, seconds, tokens):
    create(signals=["metrics"], temporality=temporality)
    session = sessions.create_session(project, name="builder")
    clock.shift(5)
    samples.append([sample(session, 10)])
    clock.shift(40)
    export()
    collector.answer = lambda call: 503
    samples.append([sample(session, 25, age=10)])
    export_for(clock, 240)
    samples.append([sample(session, 25)])
    collector.answer = lambda call: 200
    clock.shift(40)
    export()
    assert [point.as_double for point in points(collector, "container.cpu.time")] == seconds
    assert [point.as_int for point in points(collector, "sandscope.session.tokens")] == tokens
    assert [point.as_double for point in points(collector, "container.cpu.usage")] == [0.5] * 3
    assert [point.as_int for point in points(collector, "container.memory.usage")] == [2**20] * 3
    assert collector.records("metrics")[0][0]["sandscope.session"] == str(session.id)


def test_stale_samples_are_counted_and_stay_in_the_running_total(create, member, session, collector, clock):
    create(signals=["metrics"])
    clock.shift(5)
    samples.append([sample(session, None)])
    clock.shift(900)
    samples.append([sample(session, None, age=10)])
    export()
    assert status(member)["today"]["not_sent"] == {"exporter_down": 3}
    assert [point.as_double for point in points(collector, "container.cpu.time")] == [30]
