import uuid

import pytest

from core import sessions
from core.models import Allocation, Dismissal, Session

CONTAINER = "ab" * 32


@pytest.fixture
def allocations(project, session):
    return f"/core/v1/projects/{project.id}/sessions/{session.id}/allocations"


@pytest.fixture
def discovered(project, node):
    source = sessions.create_session(project, name="brave_fox", discovered=True)
    return source.allocations.create(
        provider_type="docker",
        node=node,
        native_id=CONTAINER,
        name="brave_fox",
        state="running",
        discovered=True,
    )


def docker(native_id):
    return {"provider_type": "docker", "native_id": native_id, "state": "running"}


@pytest.mark.parametrize(
    "mode, has_environment", [("none", False), ("self_hosted", True), ("openai_hosted", True)]
)
def test_only_mode_none_has_no_environment(operator, project, mode, has_environment):
    made = operator.post(f"/core/v1/projects/{project.id}/sessions", {"mode": mode})
    assert made.status_code == 201
    assert (made.json()["environment_id"] is not None) is has_environment


def test_a_given_id_is_lower_cased_and_cannot_be_taken_twice(operator, project):
    id, path = str(uuid.uuid4()), f"/core/v1/projects/{project.id}/sessions"
    assert operator.post(path, {"mode": "none", "id": id.upper()}).json()["id"] == id
    assert operator.post(path, {"mode": "none", "id": id}).status_code == 409


def test_null_is_as_good_as_absent_and_a_number_is_no_id(operator, project):
    path = f"/core/v1/projects/{project.id}/sessions"
    made = operator.post(path, {"mode": "none", "id": None, "name": None, "metadata": None})
    assert (made.status_code, made.json()["name"], made.json()["metadata"]) == (201, "", {})
    assert operator.post(path, {"mode": "none", "id": 5}).json()["error"]["param"] == "id"


@pytest.mark.parametrize("native_id", ["python", "0", "4294967296"])
def test_what_is_no_pid_is_refused_before_it_can_fail_the_observation_list(operator, allocations, native_id):
    refused = operator.post(allocations, docker(native_id) | {"provider_type": "process"})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "native_id")


def test_a_session_is_not_found_under_another_project(operator, outsider, session):
    assert (
        operator.get(f"/core/v1/projects/{outsider.key.project_id}/sessions/{session.id}").status_code == 404
    )


def test_an_allocation_defaults_to_the_local_node_and_changes_state(operator, allocations, node):
    made = operator.post(allocations, docker("web")).json()
    assert (made["node_id"], made["ended_at"]) == (str(node.id), None)
    released = operator.patch(f"{allocations}/{made['id']}", {"state": "released"}).json()
    assert released["ended_at"] is not None
    assert (
        operator.patch(f"{allocations}/{made['id']}", {"state": "gone"}).json()["error"]["param"] == "state"
    )


def test_compute_is_registered_once(operator, allocations):
    sandbox = {"provider_type": "e2b", "native_id": "i123", "state": "running"}
    assert operator.post(allocations, sandbox).json()["node_id"] is None
    assert operator.post(allocations, sandbox).status_code == 409


@pytest.mark.parametrize("native_id", [CONTAINER, CONTAINER[:12], "brave_fox"])
def test_registering_a_discovered_container_moves_it(operator, allocations, session, discovered, native_id):
    assert operator.post(allocations, docker(native_id)).json()["id"] == str(discovered.id)
    assert Allocation.objects.get().session == Session.objects.get() == session


def test_a_container_labelled_with_another_session_is_a_conflict(operator, allocations, discovered):
    Allocation.objects.update(claimed_session=str(discovered.session_id))
    assert operator.post(allocations, docker(CONTAINER)).status_code == 409


def test_a_deleted_session_leaves_its_container_dismissed(operator, project, discovered):
    assert (
        operator.delete(f"/core/v1/projects/{project.id}/sessions/{discovered.session_id}").status_code == 204
    )
    assert Dismissal.objects.get().native_id == CONTAINER


def test_a_limited_node_serves_only_its_projects(operator, outsider, allocations):
    limited = operator.post("/core/v1/sandbox/nodes", {"name": "b", "project_ids": [outsider.key.project_id]})
    refused = operator.post(allocations, {**docker("web"), "node_id": limited.json()["id"]})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "node_id")


def test_the_node_list_has_exactly_the_clients_keys(operator, allocations):
    operator.post(allocations, docker("web"))
    operator.post(allocations, {**docker("db"), "state": "suspended"})
    (listed,) = operator.get("/core/v1/sandbox/nodes").json()["data"]
    assert set(listed) == {
        *("id", "name", "provider", "core_url", "online", "provider_ready", "cpu_count", "diagnostic"),
        *(
            "available_memory_bytes",
            "available_disk_bytes",
            "running",
            "snapshots",
            "max_active",
            "max_retained",
        ),
        *("active", "reserved", "retained", "cleanup_pending", "created_at", "last_seen_at", "enrollment_id"),
        "rollout",
    }
    assert (listed["running"], listed["snapshots"], listed["retained"]) == (1, 1, 2)
    assert listed["rollout"] == {"state": "unknown", "ready_generation": None}


def test_removing_a_node_releases_its_allocations(operator, allocations):
    node = operator.post("/core/v1/sandbox/nodes", {"name": "b"}).json()
    operator.post(allocations, {**docker("web"), "node_id": node["id"]})
    assert operator.delete(f"/core/v1/sandbox/nodes/{node['id']}").status_code == 204
    assert operator.get(allocations).json()["data"][0]["state"] == "released"
    assert operator.delete(f"/core/v1/sandbox/nodes/{node['id']}").status_code == 404
