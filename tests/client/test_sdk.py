import copy
import json
import os
import subprocess
import sys
import time
import uuid
from functools import reduce
from operator import getitem

import pytest

import glac
from tests.support.needs import eventually
from tests.support.receiver import Receiver

NDJSON = {"Content-Type": "application/x-ndjson"}


def test_a_cursor_resumes_after_the_last_line_given(sdk):
    written = sdk.app("api").write(["a", {"message": "x", "kind": "odd"}, "b\ud800", "c"])
    assert (written["accepted"], [bad["line"] for bad in written["errors"]]) == (3, [2])
    with sdk.app("api").logs() as lines:
        assert next(lines)["message"] == "a"
    assert [line["message"] for line in sdk.app("api").logs(cursor=lines.cursor)] == ["b\ufffd", "c"]


def test_the_module_is_a_client_of_the_environment(command):
    script = "import glac; glac.app('api').write('hi'); print(glac.destinations.list())"
    assert subprocess.check_output([sys.executable, "-c", script], env=command.env) == b"[]\n"


def test_a_follow_resumes_by_cursor_after_drops():
    def line(number):
        return json.dumps({"message": str(number), "cursor": f"c{number}"}).encode() + b"\n"

    answers = iter(
        [
            (200, NDJSON | {"Sandscope-Cursor": "c0"}, b" "),
            (200, NDJSON | {"Content-Length": "999", "Connection": "close"}, line(1) + line(2)[:9]),
            503,
            (200, NDJSON, line(2) + b" " + line(3)),
            401,
        ]
    )
    with Receiver() as server:
        server.answer = lambda call: next(answers)
        lines = glac.Client(server.url, "key").app("api").logs(follow=True, tail=5)
        assert [next(lines)["message"] for _ in range(3)] == ["1", "2", "3"]
        with pytest.raises(glac.GlacError) as refusal:
            next(lines)
    assert refusal.value.status == 401
    asked = [call.path.partition("?")[2].replace("follow=true", "").strip("&") for call in server.calls]
    assert asked == ["tail=5", "cursor=c0", "cursor=c1", "cursor=c1", "cursor=c3"]


def test_a_write_is_repeated_under_one_key():
    answers = iter([503, (200, {}, b'{"accepted": 1, "dropped": 0}')])
    with Receiver() as server:
        server.answer = lambda call: next(answers)
        assert glac.Client(server.url, "key").app("api").write("once")["accepted"] == 1
    assert len({call.headers["Idempotency-Key"] for call in server.calls}) == 1


def test_what_is_registered_can_be_read_listed_and_deleted(stack, admin):
    project = admin.create_project(f"p{uuid.uuid4().hex}")["id"]
    root, node = f"/core/v1/projects/{project}", admin.create_node("spare")["id"]
    key = admin.create_key(project, "ci", ["read"])["id"]
    session = admin.attach(project, "custom", uuid.uuid4().hex)
    id, allocation = session["id"], session["allocation"]["id"]
    admin.create_app(project, "api")
    instance = admin.create_instance(project, "api", "127.0.0.1:9")["id"]
    assert (admin.retrieve_project(project)["id"], admin.retrieve_session(project, id)["id"]) == (project, id)
    assert [each["id"] for each in admin.list_allocations(project, id)] == [allocation]
    deletions = {
        f"{root}/keys/{key}": lambda: admin.delete_key(project, key),
        f"{root}/sessions/{id}/allocations/{allocation}": lambda: admin.delete_allocation(
            project, id, allocation
        ),
        f"{root}/sessions/{id}": lambda: admin.delete_session(project, id),
        f"{root}/apps/api/instances/{instance}": lambda: admin.delete_instance(project, "api", instance),
        f"/core/v1/sandbox/nodes/{node}": lambda: admin.delete_node(node),
        root: lambda: admin.delete_project(project),
    }
    for path, delete in deletions.items():
        before = stack.core.get(path).status_code
        delete()
        assert (path, before, stack.core.get(path).status_code) == (path, 200, 404)


def test_an_allocation_takes_each_state(admin):
    project = admin.create_project(f"p{uuid.uuid4().hex}")["id"]
    session = admin.attach(project, "custom", uuid.uuid4().hex)
    ids = project, session["id"], session["allocation"]["id"]
    states = ["creating", "running", "quiescing", "suspending", "suspended", "resuming", "waking"]
    states += ["cleanup_pending", "released"]
    assert [admin.update_allocation(*ids, state=state)["state"] for state in states] == states
    admin.delete_project(project)


def test_registration(admin):
    project = admin.create_project(f"p{uuid.uuid4().hex}")["id"]
    key = admin.create_key(project, "ci", ["read"])
    admin.delete_key(project, key["id"])
    session = admin.attach(project, "custom", uuid.uuid4().hex, name="box")
    admin.update_allocation(project, session["id"], session["allocation"]["id"], state="suspended")
    assert admin.retrieve_runtime_observation(project, session["id"])["lifecycle_state"] == "sleeping"
    with pytest.raises(glac.GlacError) as refusal:
        admin.attach(project, "custom", session["allocation"]["native_id"])
    assert (refusal.value.status, len(list(admin.list_sessions(project))), admin.list_keys(project)) == (
        409,
        1,
        [],
    )
    admin.create_app(project, "api")
    instance = admin.create_instance(project, "api", "127.0.0.1:9", version="v1")
    assert [each["id"] for each in admin.list_instances(project, "api")] == [instance["id"]]
    admin.delete_project(project)


@pytest.fixture(scope="module")
def reads(stack):
    """Each runtime read, and the running product's answer to it."""
    admin, project = glac.AdminClient(stack.url, stack.core.secret), stack.member().project["id"]
    session = admin.attach(project, "process", str(os.getpid()))["id"]
    node, start = admin.list_nodes()[0]["id"], int(time.time()) - 60

    def sampled():
        found = admin.retrieve_runtime_history(project, session, start=start, end=int(time.time()))
        return found["series"] and found["series"][0]["points"][-1]["memory"] and found["requested_range"]

    span = eventually(sampled)
    calls = {
        "one": lambda client: client.retrieve_runtime_observation(project, session),
        "page": lambda client: client.list_runtime_observations(limit=100),
        "history": lambda client: client.retrieve_runtime_history(project, session, **span),
        "node": lambda client: client.retrieve_node(node, "6h"),
    }
    found = {name: (call, call(admin)) for name, call in calls.items()}
    admin.delete_project(project)
    return found


MISSING = object()
OTHER = "abcdef00-0000-4000-8000-000000000000"


@pytest.mark.parametrize(
    "read, path, value",
    [
        ("one", "disk", None),
        ("one", "cpu.extra", 1),
        ("one", "started_at", MISSING),
        ("one", "id", OTHER),
        ("one", "environment_id", OTHER.upper()),
        ("one", "status", "unavailable"),
        ("one", "lifecycle_state", None),
        ("one", "observed_at", 2**40),
        ("one", "memory", {"usage_bytes": None, "limit_bytes": None}),
        ("one", "memory.usage_bytes", 2**53),
        ("one", "cpu.capacity_cores", 0),
        ("page", "data.0.observation.mode", "other"),
        ("page", "data.0.observation.disk", MISSING),
        ("page", "last_id", OTHER),
        ("history", "session_id", OTHER),
        ("history", "requested_range.start", 0),
        ("history", "coverage.sample_count", 999),
        ("history", "coverage.buckets.0.start", 0),
        ("history", "series.0.points.-1.memory.contributor_count", 999),
        ("history", "series.0.started_at.seconds", 2**40),
        (
            "history",
            "token_usage",
            [{"start": 1, "end": 2, "sampled_at": 1, "input_tokens": 1, "output_tokens": 1}],
        ),
        ("node", "id", OTHER),
        ("node", "host.cpu_utilization", 1.5),
        ("node", "history.resolution_seconds", 60),
        ("node", "history.points.3", MISSING),
    ],
)
def test_one_fault_rejects_the_whole_answer(reads, read, path, value):
    call, good = reads[read]
    bad = copy.deepcopy(good)
    *parents, last = [int(step) if step[-1].isdigit() else step for step in path.split(".")]
    holder = reduce(getitem, parents, bad)
    holder.__delitem__(last) if value is MISSING else holder.__setitem__(last, value)
    with Receiver() as server, pytest.raises(glac.GlacError) as refusal:
        server.answer = lambda call: (200, {}, json.dumps(bad).encode())
        call(glac.AdminClient(server.url, "key"))
    in_observation = read == "one" or path.endswith(".mode")
    expected = "invalid_runtime_observation" if in_observation else "invalid_admin_response"
    assert (refusal.value.status, refusal.value.code) == (502, expected)


@pytest.mark.parametrize(
    "call, param",
    [
        (lambda admin: admin.list_runtime_observations(limit=101), "limit"),
        (lambda admin: admin.list_runtime_observations(order="up"), "order"),
        (lambda admin: admin.retrieve_runtime_observation(OTHER, "../x"), "session_id"),
        (lambda admin: admin.retrieve_runtime_history(OTHER, OTHER, start=5, end=5), "end"),
        (lambda admin: admin.retrieve_runtime_history(OTHER, OTHER, start=0, end=86401), "end"),
        (
            lambda admin: admin.retrieve_runtime_history(OTHER, OTHER, start=0, end=9, max_points=1),
            "max_points",
        ),
        (lambda admin: admin.retrieve_node(OTHER, "2h"), "range"),
    ],
)
def test_a_bad_query_is_not_sent(call, param):
    with Receiver() as server, pytest.raises(glac.GlacError) as refusal:
        call(glac.AdminClient(server.url, "key"))
    assert (refusal.value.status, refusal.value.param, server.calls) == (400, param, [])
