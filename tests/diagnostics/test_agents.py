import hashlib

import pytest
from django.db import OperationalError, connection
from rest_framework.test import APIClient

from core import keys
from diagnostics.network import monitor
from tests.diagnostics.reports import receipt, report

READS = [
    "client-handshake",
    "network/health",
    "runs/recent-calls",
    "runs/usage/summary",
    "agents/a/input-config",
]


def test_the_handshake_names_the_project(member, project):
    answer = member.get("/api/client-handshake").json()
    assert (answer["service"], answer["apiProtocolVersion"]) == ("desirecore-agent-service", "1")
    assert answer["instanceId"] == str(project.id)
    assert answer["serverVersion"] and answer["serverTime"].endswith("Z")


@pytest.mark.parametrize("path", READS)
def test_a_read_needs_a_project_key_in_its_own_header(member, operator, path):
    bearer_only = APIClient(HTTP_AUTHORIZATION=f"Bearer {member.secret}")
    for client in (bearer_only, operator):
        answer = client.get(f"/api/{path}", {"userId": "owner"})
        assert (answer.status_code, answer.json()["error"]) == (401, "unauthorized")


@pytest.mark.parametrize("path", READS)
def test_a_read_answers_json_and_writes_nothing(member, path):
    def note(execute, sql, *rest):
        verbs.add(sql.split()[0])
        return execute(sql, *rest)

    verbs = set()
    report(member, "run-1", receipt(), agentId="a")
    with connection.execute_wrapper(note):
        answer = member.get(f"/api/{path}", HTTP_ACCEPT="text/html,*/*;q=0.8")
    assert (answer.status_code, answer["Content-Type"]) == (200, "application/json")
    assert verbs == {"SELECT"}


def test_a_fault_and_an_unknown_route_answer_json_and_log_no_key(member, monkeypatch, caplog):
    monkeypatch.setattr(monitor, "health", lambda project: 1 / 0)
    answers = [member.get(f"/api/network/{name}") for name in ("health", "weather")]
    assert [(answer.status_code, answer.json()["code"]) for answer in answers] == [
        (500, "internal_error"),
        (404, "not_found_error"),
    ]
    assert "ZeroDivisionError" in caplog.text and member.secret not in caplog.text


def test_an_outage_says_when_to_retry(member, monkeypatch):
    def unreachable(secret):
        raise OperationalError

    monkeypatch.setattr(keys, "find_key", unreachable)
    answer = member.get("/api/network/health")
    assert (answer.status_code, answer.json()["code"]) == (503, "service_not_ready")
    assert int(answer["Retry-After"]) > 0


def test_input_config(member, reader, outsider):
    path = "/api/agents/coder/input-config"
    assert member.get(path).json()["code"] == "AGENT_NOT_FOUND"
    assert reader.put(path, {"manual": True}).status_code == 403
    assert member.put(path, {"manual": "perhaps"}).json()["param"] == "manual"
    assert member.put(path, {"manual": True, "hint": "x"}).status_code == 201
    report(member)
    revision = hashlib.sha256(b'{"hint":"x","manual":true}').hexdigest()
    assert reader.get(path).json() == {
        "version": 1,
        "agentId": "coder",
        "manual": True,
        "configRevision": revision,
    }
    changed = member.put(path, {"manual": False})
    assert changed.status_code == 200 and changed.json()["configRevision"] != revision
    assert outsider.get(path).status_code == member.get("/api/agents/%00/input-config").status_code == 404


def test_an_agent_that_has_run_is_known(member):
    report(member, agentId="team/coder")
    assert member.get("/api/agents/team%2Fcoder/input-config").json()["manual"] is False
