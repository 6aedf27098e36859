"""What happens when a machine or an instance does not take a request."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from telemetry.node.gateway import edge
from telemetry.node.gateway.table import Hop, Offer
from tests.support.needs import eventually


@pytest.fixture(autouse=True)
def traced(rig):
    rig.settings["sample_rate"] = 1.0


@pytest.fixture
def dead():
    """An address of ours that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def said(span):
    return [event.attributes["sbx.node.said"] for event in span.events if event.name == "sbx.node.tried"]


@pytest.mark.parametrize("size", [0, 100, 3_000_000])
def test_the_edge_tries_each_machine_until_one_takes_the_request(rig, origin, dead, size):
    full = rig.machine(origin.address)
    full.max_in_flight = 0
    forgetful = replace(rig.machine(origin.address).hop, token="stale")
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        hops = [
            Hop("gone", dead, "token", Offer.RUNNING),
            Hop("frozen", f"127.0.0.1:{frozen.getsockname()[1]}", "token", Offer.RUNNING),
            full.hop,
            rig.machine(dead).hop,
            forgetful,
            rig.machine(origin.address).hop,
        ]
        assert rig.edge(*hops).client.post("/", content=b"x" * size).json()["size"] == size

    assert len(origin.seen) == 1
    spans = rig.spans()
    assert said(spans["sbx.edge"]) == ["unreached", "no_answer", "full", "not_there", "not_there"]
    answered = spans["sbx.edge"].events[-1]
    assert (answered.name, answered.attributes["sbx.node.tries"]) == ("sbx.node.answered", 6)
    assert answered.attributes["sbx.wait_ms"] >= 1400
    assert rig.line()["status"] == 200


def test_a_request_that_a_machine_declines_goes_to_the_next_with_its_body(rig, origin, dead, monkeypatch):
    monkeypatch.setattr(edge, "HEARD_SECONDS", float("inf"))
    client = rig.edge(rig.machine(dead).hop, rig.machine(origin.address).hop).client
    assert client.post("/", content=b"order").json()["size"] == 5
    assert said(rig.spans()["sbx.edge"]) == ["not_there"]
    assert rig.line()["status"] == 200


def test_a_machine_passes_over_a_dead_instance(rig, origin, dead):
    assert rig.both(dead, origin.address).post("/", content=b"x" * 1_000_000).json()["size"] == 1_000_000


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_request_that_reached_an_instance_is_not_sent_again(rig, origin, method):
    machines = [rig.machine(origin.address, origin.address) for _ in range(2)]
    assert (
        rig.edge(*(machine.hop for machine in machines)).client.request(method, "/crash").status_code == 502
    )
    assert len(origin.seen) == 1
    assert rig.line()["status"] == 502


def test_a_request_that_a_dying_machine_took_is_not_sent_again(rig, origin):
    first, second = rig.machine(origin.address), rig.machine(origin.address)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(rig.edge(first.hop, second.hop).client.post, "/wait")
        eventually(lambda: origin.seen)
        [exchange] = first.active
        first.record = lambda exchange: None
        rig.loop.call_soon_threadsafe(exchange.caller.transport.abort)
        assert answer.result().status_code == 502
    assert len(origin.seen) == 1
    assert said(rig.spans(1)["sbx.edge"]) == ["no_answer"]
    assert rig.line()["status"] == 502


@pytest.mark.parametrize("size", [0, 20_000_000])
def test_a_dead_instance_is_a_502_with_a_line_and_error_spans(rig, dead, size):
    response = rig.both(dead).post("/", content=b"x" * size)
    assert response.status_code == 502
    assert dead not in response.text
    line, spans = rig.line(), rig.spans()
    assert (line["status"], line["instance"], line["span_id"]) == (
        502,
        f"at-{dead}",
        spans["sbx.request"].span_id,
    )
    assert [span.status for span in spans.values()] == [2, 2]


def test_a_request_that_no_machine_took_is_still_recorded(rig, dead):
    keeper = replace(rig.machine().hop, offer=Offer.RECORD)
    response = rig.edge(Hop("gone", dead, "token", Offer.RUNNING), keeper).client.get("/")
    span, line = rig.spans(1)["sbx.edge"], rig.line()
    assert (response.status_code, span.status, said(span)) == (502, 2, ["unreached"])
    assert (line["status"], line["request_id"]) == (502, response.headers["X-Request-Id"])
    assert line["span_id"] == span.span_id


def test_a_full_machine_answers_503(rig, origin):
    machine = rig.machine(origin.address)
    machine.max_in_flight = 1
    client = rig.edge(machine.hop).client
    with ThreadPoolExecutor() as threads:
        held = threads.submit(client.get, "/wait")
        eventually(lambda: origin.seen)
        response = client.get("/")
        origin.release()
        assert (held.result().status_code, response.status_code) == (200, 503)
    assert response.headers["Retry-After"] == "1"
    assert client.get("/").status_code == 200


def test_an_instance_that_never_answers_is_a_504(rig, origin):
    machine = rig.machine(origin.address)
    machine.patience = 0.2
    assert rig.edge(machine.hop).client.get("/wait").status_code == 504
    assert rig.line()["status"] == 504
    eventually(lambda: origin.abandoned)
