import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import product

import pytest
from django.db import connection
from django.utils import timezone

from core import discovery, projects, sessions
from core.audit import SYSTEM
from core.models import Allocation, Session
from diagnostics.models import DayUsage, Receipt, Run
from tests.conftest import client_with, key_client
from tests.diagnostics.reports import receipt, recent, report, run, summary, tokens, usage
from tests.insights.sightings import sight


def call(id="c1", **fields):
    return {"id": id, "timestamp": "2026-10-01T10:00:01Z", "toolName": "Read", **fields}


def test_a_repeat_counts_once(member):
    first = receipt(usage=usage(10, 5, 3, 2, 0.1), toolCalls=[call()])
    assert report(member, "run-1", first).status_code == 201
    assert report(member, "run-1", first, receipt("r2", usage=usage(1, 1, cost=0.2))).status_code == 200
    assert summary(member)["total"] == usage(11, 6, 3, 2, 0.3) | {"queryCount": 2}
    assert len(recent(member)) == 1


def test_a_later_report_corrects_and_keeps_what_it_omits(member, session):
    report(member, "run-1", receipt(toolCalls=[call(durationMs=7)]), sessionId=str(session.id))
    report(member, "run-1", receipt(model="m2", usage=usage(20, 8), toolCalls=[call(status="error")]))
    report(member, "run-1", receipt(model="m2", usage=None), agentId="reviewer")
    found = summary(member)
    assert [(row["model"], row["inputTokens"]) for row in found["byModel"]] == [("m2", 20)]
    assert [row["agentId"] for row in found["byAgent"]] == ["reviewer"]
    assert [(one["status"], one["durationMs"]) for one in recent(member)] == [("error", 7)]
    assert tokens(session) == (20, 8)


def test_only_receipts_with_usage_are_queries(member):
    report(member, "run-1", receipt(), receipt("r2", usage=None), receipt("r3", usage=usage(0, 0)))
    assert summary(member)["total"]["queryCount"] == 2


def test_nobody_sees_another_users_runs(member, project, outsider):
    other = key_client(project, user_id="sam")
    report(member, "run-1", receipt(toolCalls=[call()]))
    assert report(other, "run-1", receipt(usage=usage(99))).status_code == 201
    assert summary(member, userId="sam")["total"]["inputTokens"] == 10
    assert summary(other)["total"]["inputTokens"] == 99
    assert recent(other, userId="owner") == recent(outsider) == summary(outsider)["byModel"] == []


@pytest.mark.parametrize("field", ["inputTokens", "outputTokens", "cacheReadTokens", "costUsd"])
@pytest.mark.parametrize("value", ["-1", "NaN", "Infinity", "1e999", '"NaN"', "true", "[]", "1" + "0" * 400])
def test_a_bad_count_is_refused_by_name_and_nothing_is_written(member, field, value):
    body = json.dumps(run("run-1", receipt(), receipt("r2", usage={field: "VALUE"})))
    answer = member.post("/api/runs", body.replace('"VALUE"', value), content_type="application/json")
    assert (answer.status_code, answer.json()["param"]) == (400, f"receipts.1.usage.{field}")
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    "change",
    [
        {"id": "a\0"},
        {"agentId": ""},
        {"startedAt": "soon"},
        {"startedAt": "9999-01-01T00:00:00Z"},
        {"parentRunId": "run-1"},
    ],
)
def test_other_bad_fields_are_named(member, change):
    answer = member.post("/api/runs", run() | change)
    assert (answer.status_code, [answer.json()["param"]]) == (400, list(change))


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"\xff\xfe\x00", b"[" * 100_000])
def test_a_body_that_is_no_run_is_refused(member, body):
    assert member.generic("POST", "/api/runs", body, "application/json").status_code == 400


def test_another_projects_session_is_refused(outsider, session):
    answer = outsider.post("/api/runs", run("run-1", receipt(), sessionId=str(session.id)))
    assert (answer.status_code, answer.json()["param"]) == (404, "sessionId")
    assert not Run.objects.exists()


def test_a_session_token_writes_only_its_own_session(member, project, session):
    token = key_client(project, ["write"], session=session)
    other = sessions.create_session(project)
    report(member, "theirs", receipt(), sessionId=str(other.id))
    report(token, "mine", receipt(usage=usage(7, 1)))
    assert token.post("/api/runs", run("new", sessionId=str(other.id))).status_code == 403
    assert token.post("/api/runs", run("theirs", receipt(usage=usage(0, 0)))).status_code == 403
    assert token.get("/api/runs/recent-calls").status_code == 403
    assert (tokens(session), tokens(other)) == ((7, 1), (10, 5))


def test_a_session_counts_root_turns_with_their_cache(member, session):
    here = {"sessionId": str(session.id)}
    report(member, "child", receipt(usage=usage(1000, 1000)), parentRunId="turn", **here)
    assert tokens(session) == (None, None)
    report(member, "turn", receipt(usage=usage(5, 2, 100, 20)), **here)
    assert tokens(session) == (125, 2)
    report(member, "turn", receipt("r2", usage=usage(1, 1)))
    assert tokens(session) == (126, 3)
    assert summary(member)["total"]["inputTokens"] == 1006


@pytest.mark.parametrize("same_project", [True, False])
def test_runs_move_with_a_registered_container(member, outsider, project, node, same_project):
    found = sessions.create_session(project, discovered=True)
    container = {"provider_type": "docker", "native_id": "abc", "state": "running"}
    Allocation.objects.create(session=found, node=node, discovered=True, **container)
    report(member, "run-1", receipt(toolCalls=[call()]), sessionId=str(found.id))
    report(outsider, "run-1", receipt(usage=usage(1)))
    owner = member if same_project else outsider
    target = sessions.create_session(owner.key.project)
    sessions.register_allocation(target, **container)
    assert tokens(target) == (10, 5)
    assert len(recent(owner)) == 1
    inputs = [summary(client)["total"]["inputTokens"] for client in (member, outsider)]
    assert inputs == ([10, 1] if same_project else [0, 11])


def test_spending_outlives_its_session_but_not_its_project(member, project, session):
    idle = sessions.create_session(project)
    report(member, "run-1", receipt(toolCalls=[call()]), sessionId=str(session.id))
    sessions.delete_session(session, actor=SYSTEM)
    assert [
        (row["sessionId"], row["inputTokens"]) for row in member.get("/v1/usage").json()["bySession"]
    ] == [(None, 10)]
    assert (len(recent(member)), summary(member)["total"]["inputTokens"]) == (1, 10)
    report(member, "run-2", receipt(), sessionId=str(idle.id))
    projects.delete_project(project, actor=SYSTEM)
    connection.check_constraints()
    assert not (Receipt.objects.exists() or Run.objects.exists() or DayUsage.objects.exists())


@pytest.mark.django_db(transaction=True)
def test_concurrent_reports_of_one_run_count_each_receipt_once(member, session):
    def send(number):
        report(client_with(member.secret), "run-1", receipt(f"r{number % 6}"), sessionId=str(session.id))
        connection.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, range(18)))
    assert summary(member)["total"]["queryCount"] == 6
    assert tokens(session) == (60, 30)


def test_recent_calls_are_newest_first_and_hold_only_metadata(member):
    calls = [call("old", status="warning", durationMs=12, input="secret"), {"id": "new", "toolName": "Bash"}]
    report(member, "run-1", receipt(at="2026-10-01T12:00:00+01:00", status="error", toolCalls=calls))
    same = {"agentId": "coder", "runId": "run-1"}
    assert recent(member) == [
        same
        | call("new", timestamp="2026-10-01T11:00:00.000Z", toolName="Bash", status="error", durationMs=0),
        same | call("old", timestamp="2026-10-01T10:00:01.000Z", status="warning", durationMs=12),
    ]


def test_a_calls_id_is_kept_as_given_and_the_answer_has_no_paging(member):
    report(member, "run-1", receipt(toolCalls=[call(" run-2:é/7 ")]))
    answer = member.get("/api/runs/recent-calls", {"offset": 1, "cursor": "x"}).json()
    shown = call(" run-2:é/7 ", timestamp="2026-10-01T10:00:01.000Z", status="success", durationMs=0)
    assert answer == {"calls": [shown | {"agentId": "coder", "runId": "run-1"}]}


def test_recent_calls_limit(member):
    report(member, "run-1", receipt(toolCalls=[call(f"c{number}") for number in range(40)]))
    assert [len(recent(member, **query)) for query in ({}, {"limit": 2}, {"limit": 2**53 - 1})] == [30, 2, 40]
    for bad in ("", "0", "-1", "1.5", "1e2", "2x", "+2", "%202", "2%0A", "２", str(2**53), "1&limit=1"):
        assert member.get(f"/api/runs/recent-calls?limit={bad}").status_code == 400, bad


def test_runs_keep_an_ended_discovered_session_for_90_days(member, project, node):
    for name, days in [("recent", 89), ("old", 91), ("without runs", 89)]:
        ended_at = timezone.now() - timedelta(days=days)
        box = sight(node, name)
        Allocation.objects.filter(id=box.id).update(state="released", ended_at=ended_at)
        Session.objects.filter(id=box.session_id).update(created_at=ended_at)
        if name != "without runs":
            report(member, name, receipt(), sessionId=str(box.session_id))
    discovery.expire_sessions()
    assert [session.name for session in Session.objects.all()] == ["recent"]
    assert summary(member)["total"]["queryCount"] == 2


def test_a_field_spelt_another_way_is_refused_and_a_senders_own_is_ignored(member):
    answer = member.post("/api/runs", run("run-1", receipt(usage={"input_tokens": 7})))
    assert (answer.status_code, answer.json()["param"]) == (400, "receipts.0.usage.input_tokens")
    assert member.post("/api/runs", run(session_id="x")).json()["param"] == "session_id"
    report(member, "run-1", receipt(usage=usage() | {"totalTokens": 15, "input_tokens": 10}))


@pytest.mark.django_db(transaction=True)
def test_a_session_may_be_deleted_while_its_runs_are_reported(member, project):
    def act(session, number):
        try:
            if number == 2:
                return sessions.delete_session(Session.objects.get(id=session), actor=SYSTEM)
            sent = run(f"{session}-{number}", receipt(), sessionId=str(session))
            return client_with(member.secret).post("/api/runs", sent).status_code
        finally:
            connection.close()

    ids = [sessions.create_session(project).id for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(act, *zip(*product(ids, range(6)), strict=True)))
    assert set(statuses) <= {None, 201, 404}
    found = member.get("/v1/usage").json()
    by_session = sum(row["queryCount"] for row in found["bySession"])
    assert by_session == found["total"]["queryCount"] == statuses.count(201)
