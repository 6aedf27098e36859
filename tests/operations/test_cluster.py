"""Several web processes, workers and nodes behave as one machine does, and survive the short fault suite."""

import json
import re
import subprocess
import time
from contextlib import ExitStack

import httpx
import pytest

from core.stack.roles import sandscope
from tests.diagnostics.test_push import Listener, observe
from tests.operations import faults
from tests.operations.cluster import Cluster
from tests.operations.load import Load
from tests.support.engine import Containers
from tests.support.needs import eventually
from tests.support.receiver import Receiver
from tests.support.stack import PASSWORD, Stack

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def load(cluster):
    containers = Containers()
    try:
        with Load(cluster, containers) as running:
            running.wait_until_all_flows()
            yield running
    finally:
        containers.remove_all()


@pytest.fixture
def member(cluster):
    client = cluster.member()
    client.post("/v1/apps", json={"name": "api"})
    return client


def direct(member, web):
    return httpx.Client(base_url=web.url, headers=member.headers, timeout=60)


def test_sign_in_works_behind_tls(cluster):
    browser = cluster.client("none")
    page = browser.get("/login")
    form = {"username": "admin", "password": PASSWORD, "csrfmiddlewaretoken": page.cookies["sandscope_csrf"]}
    assert browser.post("/login", data=form, headers={"Origin": "https://other.example"}).status_code == 403
    signed_in = browser.post("/login", data=form, headers={"Origin": cluster.url})
    assert signed_in.status_code == 302
    assert all("Secure" in cookie for cookie in signed_in.headers.get_list("Set-Cookie"))
    assert [browser.get("/sessions").status_code for _ in cluster.webs] == [200, 200]
    assert browser.get("/login", headers={"Host": "other.example"}).status_code == 400


def test_a_follower_gets_lines_written_through_either_process(cluster, member):
    with member.stream("GET", "/v1/apps/api/logs?follow=true") as stream:
        lines = (json.loads(line)["message"] for line in stream.iter_lines() if line.strip())
        for web in cluster.webs:
            direct(member, web).post("/v1/apps/api/logs", json={"message": web.url})
            assert next(lines) == web.url


def test_the_follower_limit_spans_processes(cluster, member):
    cluster.core.put("/core/v1/plans/two", json={"max_followers": 2})
    cluster.core.patch(f"/core/v1/accounts/{member.project['account_id']}", json={"plan": "two"})
    with ExitStack() as streams:
        opened = [
            streams.enter_context(direct(member, web).stream("GET", "/v1/apps/api/logs?follow=true"))
            for web in cluster.webs * 2
        ]
        assert [stream.status_code for stream in opened] == [200, 200, 429, 429]


def test_a_polling_socket_io_client_needs_no_sticky_process(cluster, member):
    with Listener(member.secret, "polling", [web.port for web in cluster.webs]) as listener:
        assert listener.next() == ["connect"]
        observe(member, "ok")
        assert listener.next()[1]["status"] == "online"


def test_two_workers_export_each_line_once(member):
    with Receiver() as receiver:
        destination = {"name": "d", "endpoint": receiver.url, "signals": ["logs"], "protocol": "http/json"}
        assert member.post("/v1/destinations", json=destination).status_code == 201
        for number in range(20):
            member.post("/v1/apps/api/logs", json={"message": f"line-{number}"})

        def received():
            return re.findall(rb"line-(\d+)", b"".join(call.body for call in receiver.calls))

        eventually(lambda: len(received()) >= 20)
        assert list(map(int, received())) == list(range(20))


def test_two_workers_take_one_sample_an_interval(load):
    start = int(time.time())
    eventually(lambda: time.time() > start + 6)
    for session, _ in load.printers.values():
        assert 1 <= load.observed_samples(session, start, start + 5) <= 6


def test_a_backup_takes_blocks_from_s3_and_restores_on_one_machine(cluster, member, load, tmp_path):
    faults.write_a_sealed_blocks_worth(member)
    eventually(cluster.stored_objects, timeout=120)
    lines = member.get("/v1/apps/bulk/logs", params={"limit": 10_000}).text
    subprocess.run(sandscope("backup", tmp_path / "backup.tar"), env=cluster.env, check=True)

    restored = Stack(tmp_path, "--discover", "off")
    subprocess.run(sandscope("restore", tmp_path / "backup.tar"), env=restored.env, check=True)
    with restored:
        assert (
            restored.client(member.secret).get("/v1/apps/bulk/logs", params={"limit": 10_000}).text == lines
        )
        assert lines.count("\n") == 5000


@pytest.mark.parametrize("fault", ["kill-worker1", "kill-postgres", "restart-redis", "fill-disk"])
def test_a_fault_loses_nothing(load, fault):
    result = faults.inflict(fault, load, seconds=5)
    assert result["sent"] > 0
    assert (result["lost"], result["doubled"], result["invented"], result["surprises"]) == (0, 0, 0, [])
