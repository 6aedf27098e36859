from datetime import timedelta

import pytest
from django.conf import settings

from core.models import Allocation
from telemetry.run import sessions
from telemetry.run.access import owner_secret
from tests.conftest import client_with

OPENING = {"name": "agent", "machine_id": "here", "native_id": "42:1800000000.00", "started_at": 1.8e9}
END = {"exit_code": 143, "signal": 15, "at": 1.8e9}


@pytest.fixture(autouse=True)
def machine(node, time_machine):
    time_machine.move_to(OPENING["started_at"] + 1)
    node.machine_id = "here"
    node.save()


def opened(client, **changes):
    response = client.post("/v1/sandboxes", OPENING | changes)
    assert response.status_code == 201, response.json()
    return Allocation.objects.get(session=response.json()["id"]), client_with(response.json()["token"])


def test_the_end_is_recorded_once(member, node):
    allocation, _ = opened(member)
    assert (allocation.node, allocation.state, allocation.session.name) == (node, "running", "agent")
    for end in (END, END | {"exit_code": 0}):
        assert member.post(f"/v1/sandboxes/{allocation.session_id}/end", end).status_code == 200
    allocation.refresh_from_db()
    assert (allocation.state, allocation.evidence["exit_code"]) == ("released", 143)
    assert [kill["signal"] for kill in allocation.evidence["kills"]] == [15]


def test_only_a_new_process_is_read_and_by_a_node_of_its_machine_and_project(member, node):
    assert opened(member, machine_id="elsewhere")[0].node is None
    assert opened(member, native_id="1:1799990000.00")[0].node is None
    node.limited = True
    node.save()
    assert opened(member, native_id="43:1800000000.00")[0].node is None


def test_a_process_is_named_with_its_start(member):
    assert member.post("/v1/sandboxes", OPENING | {"native_id": "1"}).json()["error"]["param"] == "native_id"


def test_who_may_open_and_end(member, reader, outsider, session):
    allocation, token = opened(member)
    end = f"/v1/sandboxes/{allocation.session_id}/end"
    assert [client.post("/v1/sandboxes", OPENING).status_code for client in (reader, token)] == [403, 403]
    assert [client.post(end, END).status_code for client in (reader, token, outsider)] == [403, 403, 404]
    assert member.post(f"/v1/sandboxes/{session.id}/end", END).status_code == 404
    assert member.post("/v1/sandboxes", OPENING).status_code == 409


def test_the_data_directorys_secret_only_opens_runs():
    owner = client_with(owner_secret(settings.HOME.local_node_key))
    assert opened(owner)[0].session.project.name == "default"
    assert [owner.get(path).status_code for path in ("/v1/apps", "/core/v1/projects")] == [401, 401]
    assert owner.get("/v1/sandboxes").status_code == 403


def test_a_project_lists_only_its_own_sessions(reader, outsider, session):
    assert [row["name"] for row in reader.get("/v1/sandboxes").json()["data"]] == ["builder"]
    assert outsider.get("/v1/sandboxes").json()["data"] == []


def test_the_token_writes_its_session_until_an_hour_after_the_end(member, session, time_machine):
    allocation, token = opened(member)
    own, other = (f"/v1/sandboxes/{id}/exec/exe-start/output" for id in (allocation.session_id, session.id))

    def write(path):
        return token.post(path, b'{"message": "hi"}', content_type="application/x-ndjson").status_code

    member.post(f"/v1/sandboxes/{allocation.session_id}/end", END)
    sessions.revoke_spent_tokens()
    assert (write(own), write(other) in (403, 404), token.get(own).status_code) == (200, True, 403)
    time_machine.shift(timedelta(minutes=61))
    sessions.revoke_spent_tokens()
    assert write(own) == 401
