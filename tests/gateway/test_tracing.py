"""Each rule of how the gateway takes part in a trace."""

import re
import time

import httpx
import msgspec
import pytest
from httpunk import HeaderMap
from hypothesis import given
from hypothesis import strategies as st

from telemetry.node.gateway.backlog import Backlog
from telemetry.node.gateway.table import Handoff
from telemetry.node.gateway.tracecontext import take_part
from tests.gateway.conftest import HOST
from tests.support.needs import eventually

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CALLER = {"traceparent": f"00-{TRACE}-{SPAN}-01", "tracestate": "vendor=a, other=b"}


def test_at_rate_zero_the_headers_are_untouched(rig, origin):
    sent = [("traceparent", "garbage"), ("traceparent", CALLER["traceparent"]), ("tracestate", "A=,,")]
    rig.both(origin.address, trust_incoming=True).get("/", headers=sent)
    seen = origin.seen[0].headers
    assert [(name, value) for name in ("traceparent", "tracestate") for value in seen.getall(name)] == sent
    assert "trace_id" not in rig.line()
    assert rig.queued_spans() == []


def test_an_untrusted_caller_is_linked_to(rig, origin):
    response = rig.both(origin.address, sample_rate=1.0).get("/orders?q=1", headers=CALLER)
    spans, seen = rig.spans(), origin.seen[0].headers
    edge, machine = spans["sbx.edge"], spans["sbx.request"]

    assert edge.trace_id == machine.trace_id != TRACE
    assert (edge.parent_span_id, machine.parent_span_id) == ("", edge.span_id)
    assert ([(link.trace_id, link.span_id) for link in edge.links], machine.links) == ([(TRACE, SPAN)], [])
    assert seen["traceparent"] == f"00-{machine.trace_id}-{machine.span_id}-01"
    assert "tracestate" not in seen
    assert (rig.line()["trace_id"], rig.line()["span_id"]) == (machine.trace_id, machine.span_id)
    assert edge.start_ns < machine.start_ns < machine.end_ns
    assert edge.resource == {"service.name": "api"}
    assert machine.resource["service.instance.id"] == f"at-{origin.address}"
    for span in (edge, machine):
        assert (span.name, span.kind, span.status) == ("GET", 2, 0)
        assert span.attributes == {
            "http.request.method": "GET",
            "url.path": "/orders",
            "url.scheme": "http",
            "server.address": HOST,
            "http.response.status_code": 200,
            "http.response.size": len(response.content),
            "sbx.request.id": response.headers["X-Request-Id"],
        }


def test_a_trusted_caller_is_joined_whatever_the_rate(rig, origin):
    rig.both(origin.address, sample_rate=1e-12, trust_incoming=True).get("/", headers=CALLER)
    edge = rig.spans()["sbx.edge"]
    assert (edge.trace_id, edge.parent_span_id, edge.links) == (TRACE, SPAN, [])
    assert origin.seen[0].headers["tracestate"] == CALLER["tracestate"]


@pytest.mark.parametrize("trusted, rate, flags", [(False, 1e-12, "01"), (True, 1.0, "00")])
def test_an_unsampled_request_has_a_trace_but_no_span(rig, origin, trusted, rate, flags):
    client = rig.both(origin.address, sample_rate=rate, trust_incoming=trusted)
    client.get("/", headers={"traceparent": f"00-{TRACE}-{SPAN}-{flags}"})
    _, trace_id, parent, passed_flags = origin.seen[0].headers["traceparent"].split("-")
    assert (trace_id == TRACE, parent != SPAN, passed_flags) == (trusted, True, "00")
    assert (rig.line()["trace_id"], "span_id" in rig.line()) == (trace_id, False)
    assert rig.queued_spans() == []


@pytest.mark.parametrize("status, failed", [(404, False), (500, True)])
def test_only_a_5xx_is_an_error(rig, origin, status, failed):
    rig.both(origin.address, sample_rate=1.0).get(f"/status/{status}")
    assert [span.status == 2 for span in rig.spans().values()] == [failed, failed]


def test_a_request_with_no_response_is_an_error(rig, origin):
    with pytest.raises(httpx.ReadTimeout):
        rig.both(origin.address, sample_rate=1.0).get("/wait", timeout=httpx.Timeout(60, read=0.5))
    for span in rig.spans().values():
        assert (span.status, "http.response.status_code" in span.attributes) == (2, False)


def test_a_span_lasts_until_the_responses_last_byte(rig, origin):
    with rig.both(origin.address, sample_rate=1.0).stream("GET", "/events") as response:
        between = time.time_ns()
        origin.release()
        size = len(response.read())
    for span in rig.spans().values():
        assert span.start_ns < between < span.end_ns
        assert span.attributes["http.response.size"] == size


def test_a_machine_follows_the_edge_when_their_settings_differ(rig, origin):
    untraced = rig.machine(origin.address)
    rig.settings["sample_rate"] = 1.0
    eager = rig.machine(origin.address)
    rig.edge(untraced.hop).client.get("/")
    assert set(rig.spans()) == {"sbx.edge", "sbx.request"}
    rig.settings["sample_rate"] = 0.0
    rig.edge(eager.hop).client.get("/", headers=CALLER)
    assert origin.seen[1].headers["traceparent"] == CALLER["traceparent"]


def test_an_edge_hands_its_span_to_the_machine_that_answered(rig, origin):
    rig.settings["sample_rate"] = 1.0
    full, answering = rig.machine(origin.address), rig.machine(origin.address)
    full.max_in_flight = 0
    rig.edge(full.hop, answering.hop).client.get("/")
    rig.spans()
    assert (len(answering.spans.by_project.queues[rig.project_id].items), full.spans.by_project.queues) == (
        2,
        {},
    )


def test_a_method_that_http_lacks(rig, origin):
    rig.both(origin.address, sample_rate=1.0).request("PURGE", "/")
    for span in rig.spans().values():
        assert (span.name, span.attributes["http.request.method"]) == ("HTTP", "_OTHER")
        assert span.attributes["http.request.method_original"] == "PURGE"


@pytest.mark.parametrize("through_edge", [True, False])
@pytest.mark.parametrize("name", ["X-Sandbox-Trace", "X-Sandbox-Spans"])
def test_a_callers_platform_headers_are_dropped_and_not_believed(rig, origin, through_edge, name):
    rig.settings["sample_rate"] = 1e-12
    machine = rig.machine(origin.address)
    client = rig.edge(machine.hop).client if through_edge else machine.client
    body = msgspec.msgpack.encode(Handoff(lines=[{"kind": "request", "path": "/forged"}]))

    assert client.post("/", headers={**CALLER, name: f"{'0' * 32} t"}, content=body).json()["size"] == len(
        body
    )
    seen = origin.seen[0].headers
    assert not [name for name in seen if "sandbox" in name.lower()]
    assert TRACE not in seen["traceparent"]
    assert (rig.line()["path"], rig.queued_spans()) == ("/", [])


def test_the_rate_is_the_share_that_is_sampled():
    assert 850 < sum(take_part(HeaderMap(), 0.1, False).sampled for _ in range(10_000)) < 1150


@pytest.mark.parametrize(
    "parents, joined",
    [
        ([f"00-{TRACE}-{SPAN}-03"], True),
        ([f"cc-{TRACE}-{SPAN}-01-later"], True),
        ([f"00-{TRACE}-{SPAN}-01-later"], False),
        ([f"ff-{TRACE}-{SPAN}-01"], False),
        ([f"00-{TRACE.upper()}-{SPAN}-01"], False),
        ([f"00-{'0' * 32}-{SPAN}-01"], False),
        ([f"00-{TRACE}-{'0' * 16}-01"], False),
        ([CALLER["traceparent"]] * 2, False),
    ],
)
def test_a_malformed_traceparent_starts_a_new_trace(parents, joined):
    headers = HeaderMap([*(("traceparent", parent) for parent in parents), ("tracestate", "a=1")])
    part = take_part(headers, 1.0, True)
    assert (part.trace_id == TRACE, "tracestate" in headers, part.link) == (joined, joined, None)


@pytest.mark.parametrize(
    "state, kept",
    [
        ("a=1,,b@c=2 3", True),
        ("A=1", False),
        ("a=", False),
        ("a=1=2", False),
        (",".join(["k=v"] * 33), False),
    ],
)
def test_a_malformed_tracestate_is_dropped_alone(state, kept):
    headers = HeaderMap(CALLER | {"tracestate": state})
    assert (take_part(headers, 1.0, True).trace_id, "tracestate" in headers) == (TRACE, kept)


header_bytes = st.binary(max_size=80).map(
    lambda data: bytes(byte for byte in data if byte > 31 and byte != 127)
)


@given(st.integers(0, 55), header_bytes, header_bytes, st.booleans())
def test_any_headers_give_one_valid_traceparent(keep, rest, state, trusted):
    headers = HeaderMap({"traceparent": CALLER["traceparent"].encode()[:keep] + rest, "tracestate": state})
    take_part(headers, 0.5, trusted)
    [passed] = headers.get_all("traceparent")
    assert re.fullmatch(rb"00-[0-9a-f]{32}-[0-9a-f]{16}-0[0-3]", passed)


def test_a_machine_keeps_the_newest_2048_spans_and_counts_the_rest(rig, origin):
    rig.both(origin.address, sample_rate=1.0).get("/")
    span, backlog = rig.spans()["sbx.request"], rig.machines[0].spans.by_project
    for _ in range(2048):
        backlog.add(rig.project_id, span)
    queue = backlog.queues[rig.project_id]
    eventually(lambda: (len(queue.items), queue.dropped) == (2048, 2))


def test_spans_that_waited_ten_minutes_are_dropped(time_machine):
    time_machine.move_to(1_800_000_000)
    backlog = Backlog()
    backlog.add("project", "old")
    backlog.put_back("project", backlog.take("project"))
    time_machine.shift(601)
    backlog.add("project", "new")
    batch = backlog.take("project")
    assert (batch.values(), batch.dropped, backlog.queues) == (["new"], 1, {})


def test_many_busy_projects_each_keep_fewer():
    backlog = Backlog(each=10, in_all=20)
    for number in range(100):
        backlog.add(number % 4, number)
    assert [(len(queue.items), queue.dropped) for queue in backlog.queues.values()] == [(5, 20)] * 4
