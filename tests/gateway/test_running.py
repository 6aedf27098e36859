"""The gateway in the running product."""

import contextlib
import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from playwright.sync_api import expect

from tests.destinations.conftest import Collector
from tests.gateway.origin import Origin
from tests.gateway.relay import Relay
from tests.support.engine import IMAGE
from tests.support.needs import eventually, free_port
from tests.support.stack import SANDSCOPE


class Site:
    """A new project's app `api`, behind the edge."""

    def __init__(self, stack):
        self.stack, self.member = stack, stack.member()
        self.app = self.member.post("/v1/apps", json={"name": "api"}).json()
        self.path = f"/core/v1/projects/{self.member.project['id']}/apps/api"
        self.host = f"api.{self.member.project['name']}.localhost"

    def get(self, path="/", port=None, host=None):
        url = f"http://127.0.0.1:{port or self.stack.gateway_port}{path}"
        # A client that verifies spends longer on loading certificates than on the request.
        return httpx.get(url, headers={"Host": host or self.host}, timeout=90, verify=False)

    def configure(self, **settings):
        self.stack.core.patch(self.path, json=settings).raise_for_status()

    def register(self, address, **more):
        return self.stack.core.post(f"{self.path}/instances", json={"address": address, **more}).json()

    def lines(self, **filters):
        return [
            json.loads(line) for line in self.member.get("/v1/apps/api/logs", params=filters).iter_lines()
        ]

    def line_of(self, response):
        [line] = eventually(lambda: self.lines(request_id=response.headers["X-Request-Id"]))
        return line

    def traced(self, **options):
        """A response from after the edge has heard that the app is traced."""
        return eventually(lambda: "span_id" in self.line_of(response := self.get(**options)) and response)

    def spans_of(self, response, count=2):
        path = f"/v1/traces/{self.line_of(response)['trace_id']}"
        eventually(lambda: len(self.member.get(path).json().get("spans", [])) >= count)
        return self.member.get(path).json()["spans"]

    def points(self):
        return self.member.get("/v1/apps/api/metrics?from=10m").json()["points"]

    def total(self, figure):
        return sum(point[figure] for point in self.points())


@pytest.fixture
def site(stack):
    return Site(stack)


@contextlib.contextmanager
def running(key, folder, *arguments):
    """A node or an edge, on a machine with no Docker."""
    env = os.environ | {"SANDSCOPE_NODE_KEY": key, "DOCKER_HOST": f"unix://{folder}/none"}
    process = subprocess.Popen([SANDSCOPE, *map(str, arguments), "--state-dir", folder], env=env)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(30)


def answer(site, port):
    with contextlib.suppress(httpx.TransportError):
        return site.get(port=port)


def test_a_registered_instance_is_served_logged_and_counted(site, origin):
    assert site.get().status_code == 404
    site.register(origin.address, version="v7")
    site.configure(hosts=[f"shop.{site.host}"])
    responses = [site.get("/a"), site.get("/status/500", host=f"SHOP.{site.host}:80")]
    lines = [site.line_of(response) for response in responses]
    assert [(line["path"], line["status"], line["version"]) for line in lines] == [
        ("/a", 200, "v7"),
        ("/status/500", 500, "v7"),
    ]
    counts = [sum(point["requests"][name] for point in site.points()) for name in ("2xx", "4xx", "5xx")]
    assert (counts, site.points()[-1]["instances_running"]) == ([1, 0, 1], 1)


def test_a_requests_spans_and_line_reach_a_destination_with_the_same_ids(site, origin):
    site.register(origin.address)
    site.configure(traces={"sample_rate": 1})
    with Collector() as collector:
        sink = {"name": "sink", "endpoint": collector.url, "signals": ["logs", "traces"]}
        site.member.post("/v1/destinations", json=sink).raise_for_status()
        line = site.line_of(site.traced())

        def exported(signal):
            return [it for _, it in collector.records(signal) if it.trace_id.hex() == line["trace_id"]]

        eventually(lambda: len(exported("traces")) == 2 and exported("logs"))
        site.member.delete("/v1/destinations/sink")
    edge, machine = sorted(exported("traces"), key=lambda span: span.parent_span_id)
    assert machine.parent_span_id == edge.span_id
    assert exported("logs")[0].span_id.hex() == machine.span_id.hex() == line["span_id"]


def test_requests_are_in_flight_before_they_have_lines(site, origin):
    site.register(origin.address)
    with ThreadPoolExecutor() as threads:
        held = [threads.submit(site.get, "/wait") for _ in range(3)]
        try:
            eventually(lambda: site.points()[-1]["in_flight"] == 3)
        finally:
            origin.release()
    assert [each.result().status_code for each in held] == [200] * 3


def test_with_one_of_two_nodes_stopped_a_trace_reads_edge_machine_app(stack, site, tmp_path):
    resource = Resource({"service.name": "api"})
    exporter = OTLPSpanExporter(
        f"{stack.url}/v1/traces", headers={"Authorization": f"Bearer {site.member.secret}"}
    )
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def work(request):
        provider.get_tracer("shop").start_span("work", extract(request.headers)).end()

    asked = {"name": "second", "project_ids": [site.member.project["id"]]}
    second = stack.core.post("/core/v1/sandbox/nodes", json=asked).json()
    node = ["--core", stack.url, "--discover", "off", "--gateway-listen", "127.0.0.1:0"]
    with Origin("first", work) as here, Origin("second", work) as there:
        site.configure(traces={"sample_rate": 1})
        nearby = site.register(here.address)
        site.register(there.address, node_id=second["id"])
        with running(second["key"], tmp_path, "node", *node):
            eventually(lambda: site.get().json()["name"] == "second")
        # The two take turns, so one of these is offered to the stopped node first.
        responses = [site.get(), site.get()]
        stack.core.delete(f"{site.path}/instances/{nearby['id']}")
        refused = eventually(lambda: (response := site.get()).status_code == 502 and response)
        [lone] = site.spans_of(refused, 1)
    stack.core.delete(f"/core/v1/sandbox/nodes/{second['id']}")

    assert [response.json()["name"] for response in responses] == ["first", "first"]
    traces = [site.spans_of(response, 3) for response in responses]
    [(edge, machine, own)] = [spans for spans in traces if len(spans[0]["events"]) == 2]
    assert [span["scope"]["name"] for span in (edge, machine, own)] == ["sbx.edge", "sbx.request", "shop"]
    assert (machine["parent_span_id"], own["parent_span_id"]) == (edge["span_id"], machine["span_id"])
    tried, answered = edge["events"]
    assert (tried["name"], answered["name"]) == ("sbx.node.tried", "sbx.node.answered")
    assert tried["attributes"] == {"sbx.node.name": "second", "sbx.node.said": "unreached"}
    assert answered["attributes"]["sbx.node.tries"] == 2
    assert (lone["status"], lone["events"][-1]["name"]) == ("error", "sbx.table.waited")


def test_traffic_flows_without_core_and_an_edge_ends_when_its_key_is_revoked(stack, site, origin, tmp_path):
    owner, port = stack.core.post("/core/v1/sandbox/nodes", json={"name": "far"}).json(), free_port()
    site.register(origin.address, node_id=owner["id"])
    with Relay(stack.port) as core:
        node = ["node", "--core", core.url, "--discover", "off", "--gateway-listen", "127.0.0.1:0"]
        edge = [owner["key"], tmp_path / "edge", "edge", "--core", core.url, "--port", port]
        with running(owner["key"], tmp_path / "node", *node):
            with running(*edge):
                eventually(lambda: (response := answer(site, port)) and response.status_code == 200)
                core.cut()
                responses = [site.get(port=port) for _ in range(3)]
            with running(*edge) as restarted:
                responses.append(eventually(lambda: answer(site, port)))
                assert [response.status_code for response in responses] == [200] * 4
                assert site.lines(request_id=responses[0].headers["X-Request-Id"]) == []
                core.mend()
                assert [site.line_of(response)["status"] for response in responses] == [200] * 4
                stack.core.delete(f"/core/v1/sandbox/nodes/{owner['id']}")
                assert restarted.wait(60) == 1
    assert not (tmp_path / "edge/table.json").exists()


def web_server(port):
    return (
        f"mkdir -p /www; echo $GREETING >/www/index.html; trap exit TERM; httpd -f -p {port} -h /www & wait"
    )


@pytest.fixture
def made(site, containers):
    """The containers that the gateway has made for the app."""

    def listed():
        label = f"sandscope.project={site.member.project['name']}"
        return containers.client.containers.list(all=True, filters={"label": label}, ignore_removed=True)

    yield listed
    site.configure(lifecycle=None)
    containers.started += listed()


def test_an_instance_is_made_stopped_when_idle_and_woken(site, made):
    port = free_port()
    template = {
        "image": IMAGE,
        "command": ["sh", "-c", web_server(port)],
        "env": {"GREETING": "one"},
        "port": port,
    }
    site.configure(lifecycle={"idle_seconds": 1, "template": template}, traces={"sample_rate": 1})

    with ThreadPoolExecutor() as threads:
        firsts = list(threads.map(lambda _: site.get(), range(4)))
    assert [response.text for response in firsts] == ["one\n"] * 4
    [container] = made()
    assert (container.attrs["Mounts"], container.attrs["HostConfig"]["Privileged"]) == ([], False)
    events = [event["name"] for first in firsts for event in site.spans_of(first)[1]["events"]]
    assert events == ["sbx.instance.made"]

    eventually(lambda: site.points()[-1]["instances_stopped"] == 1)
    woken = site.get()
    line = site.line_of(woken)
    assert (woken.text, line["instance"], line["wake"]["from"]) == ("one\n", container.name, "stopped")
    assert 0 < line["wake"]["ms"] <= line["duration_ms"]
    assert line["attributes"] == {"stopped_by": "idle"}
    [event] = site.spans_of(woken)[1]["events"]
    assert (event["name"], event["attributes"]["sbx.wake_ms"]) == ("sbx.instance.woken", line["wake"]["ms"])
    assert (site.total("instances_made"), site.total("wakes")) == (1, 1)

    site.configure(lifecycle={"idle_seconds": 1, "template": template | {"env": {"GREETING": "two"}}})
    eventually(lambda: site.points()[-1]["instances_stopped"] == 1 and site.get().text == "two\n")
    assert len(made()) == 1


def test_a_start_is_recorded_even_if_its_caller_leaves(site, made):
    port = free_port()
    command = ["sh", "-c", f"until [ -d /www ]; do sleep 0.05; done; {web_server(port)}"]
    site.configure(
        lifecycle={"idle_seconds": 60, "template": {"image": IMAGE, "command": command, "port": port}}
    )
    with socket.create_connection(("127.0.0.1", site.stack.gateway_port)) as caller:
        caller.sendall(f"GET / HTTP/1.1\r\nHost: {site.host}\r\n\r\n".encode())
        [container] = eventually(lambda: [each for each in made() if each.status == "running"])
    container.exec_run("mkdir /www")
    [line] = eventually(lambda: site.lines(kind="request"))
    assert (line["status"], line["instance"], site.total("instances_made")) == (499, container.name, 1)


def test_a_template_that_cannot_serve_is_a_502(site, made):
    site.configure(
        lifecycle={"idle_seconds": 60, "template": {"image": IMAGE, "command": "false", "port": free_port()}}
    )
    for _ in range(2):
        line = site.line_of(site.get())
        assert (line["status"], "ended before" in line["attributes"]["error"]) == (502, True)
    assert len(made()) == 1


def test_only_a_managed_container_is_stopped_or_woken(site, containers):
    started = {}
    for managed in ("true", "false"):
        port = free_port()
        labels = {"app": "api", "project": site.member.project["name"], "port": str(port), "managed": managed}
        started[managed] = containers.run(
            web_server(port),
            network_mode="host",
            labels={f"sandscope.{name}": value for name, value in labels.items()},
            environment={"GREETING": managed},
        )
    eventually(lambda: {site.get().text, site.get().text} == {"true\n", "false\n"})
    assert eventually(lambda: [point for point in site.points() if point["memory_bytes"]])

    site.configure(lifecycle={"idle_seconds": 1})
    eventually(lambda: site.points()[-1]["instances_stopped"] == 1)
    assert [site.get().text for _ in range(2)] == ["false\n"] * 2
    site.configure(lifecycle={"idle_seconds": 600})
    started["false"].stop()
    assert site.get().text == "true\n"

    started["true"].pause()
    eventually(lambda: site.points()[-1]["instances_running"] == 0)
    assert site.line_of(site.get())["wake"]["from"] == "paused"

    site.configure(lifecycle=None)
    started["true"].stop()
    eventually(lambda: site.points()[-1]["instances_running"] == 0)
    assert site.line_of(site.get())["status"] == 502


def test_the_console_leads_from_a_spike_to_its_line_to_its_trace_and_back(site, origin, page):
    site.configure(traces={"sample_rate": 1})
    site.register(origin.address)
    site.get("/fine")
    failed = site.traced(path="/status/500")
    site.spans_of(failed)
    minute = int(datetime.fromisoformat(site.line_of(failed)["ts"]).timestamp()) // 60 * 60

    page.goto(f"/apps/{site.app['id']}/metrics?from={minute}&to={minute + 60}")
    page.locator(".chart", has_text="Server errors").locator(".u-over").click()
    page.locator(".log-row", has_text="/status/500").last.click()
    expect(page.locator(".log-row", has_text="/fine")).to_have_count(0)
    page.locator(f"a[href*='/traces/'][href$='{site.line_of(failed)['trace_id']}']").first.click()
    expect(page.locator(".span.failed")).to_have_count(2)
    page.get_by_role("link", name="Log lines").click()
    expect(page.locator(".log-row", has_text="/status/500")).to_be_visible()
