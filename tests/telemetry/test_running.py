"""The four routes of the running product, on real compute."""

import subprocess
import time
import uuid

import psutil

from telemetry.node.processes import process_id
from tests.support.needs import eventually
from tests.telemetry import strict


def observed(stack, path):
    response = stack.core.get(f"{path}/runtime-observation")
    row = response.status_code != 404 and strict.observation(response)
    return row if row and row["status"] == "observed" else None


def points(stack, path, start):
    query = {"start": start, "end": int(time.time()) + 1}
    body = strict.history(stack.core.get(f"{path}/runtime-history", params=query))
    return [point for series in body["series"] for point in series["points"]]


def test_a_discovered_container_is_observed_sampled_and_remembered(stack, containers):
    project, id, start = stack.member().project, uuid.uuid4(), int(time.time())
    labels = {"sandscope.project": project["name"], "sandscope.session": str(id)}
    container = containers.run("while true; do :; done", labels=labels, nano_cpus=10**8, mem_limit="64m")
    path = f"/core/v1/projects/{project['id']}/sessions/{id}"

    row = eventually(lambda: observed(stack, path))
    assert (row["cpu"]["capacity_cores"], row["memory"]["limit_bytes"]) == (0.1, 64 * 2**20)
    listed = strict.observations(stack.core.get("/core/v1/sandbox/runtime-observations?limit=100"))
    assert str(id) in [row["observation"]["id"] for row in listed["data"]]
    [point, *_] = eventually(lambda: [p for p in points(stack, path, start) if p["observed_count"] > 3])
    # A busy machine may give it less than its quota, but never much more.
    assert 0.1 < point["cpu"]["utilization_ratio"] < 1.3

    container.pause()
    eventually(lambda: not observed(stack, path))
    container.remove(force=True)
    eventually(lambda: stack.core.get(f"{path}/runtime-observation").json()["lifecycle_state"] == "stopped")
    assert eventually(lambda: points(stack, path, start)[-1]["unavailable_count"])


def test_a_registered_process_and_its_node(stack):
    sessions = f"/core/v1/projects/{stack.member().project['id']}/sessions"
    path = f"{sessions}/{stack.core.post(sessions, json={'mode': 'openai_hosted'}).json()['id']}"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        given = {"provider_type": "process", "native_id": process_id(process.pid), "state": "running"}
        node_id = stack.core.post(f"{path}/allocations", json=given).json()["node_id"]
        assert eventually(lambda: observed(stack, path))["memory"]["usage_bytes"] > 0
    assert stack.core.get(f"{path}/runtime-observation").json()["reason"] == "runtime_not_running"

    node = strict.node_detail(stack.core.get(f"/core/v1/sandbox/nodes/{node_id}"))
    assert node["host"]["total_memory_bytes"] == psutil.virtual_memory().total
