"""End reports, alerts and cost, as an operator meets them."""

import pytest
from django.utils import timezone

from core import sessions
from core.models import Allocation
from diagnostics.alerts import evaluation
from diagnostics.alerts.models import Alert, Rule
from diagnostics.reports.models import ComputeDay, Price
from telemetry import sampler
from tests.diagnostics.reports import receipt, report, usage
from tests.logs.lines import write


@pytest.fixture
def ended(project):
    sampler.announce()

    def end(name, **facts):
        session = sessions.create_session(project, name=name)
        allocation = sessions.register_allocation(
            session, provider_type="docker", native_id=name, state="running"
        )
        now = timezone.now().timestamp()
        allocation.evidence = {"started_at": now - 60, "finished_at": now - 1, "end_witnessed": True, **facts}
        allocation.save()
        sessions.set_allocation_state(allocation, Allocation.State.RELEASED)
        return session

    return end


def titles(console):
    return [concern.title for concern in console.get("/").context["concerns"]]


def test_failures_lead_the_overview_once_and_ordinary_ends_do_not(console, ended):
    ended("done", exit_code=0)
    ended("killed", exit_code=137)
    ended("broken", exit_code=3)
    greedy = ended(
        "greedy", exit_code=137, oom_killed=True, peak_memory_bytes=2**26, memory_limit_bytes=2**26
    )
    evaluation.evaluate_all()
    assert Alert.objects.get().subject_id == greedy.id
    assert titles(console) == ["greedy was killed for lack of memory", "broken exited with code 3"]

    rows = console.get("/sessions?sort=name").context["rows"]
    assert [row.status.label for row in rows] == ["Exited 3", "Finished", "OOM killed", "Signalled"]
    assert [row.session for row in console.get("/sessions?state=oom").context["rows"]] == [greedy]
    page = console.get(f"/sessions/{greedy.id}")
    assert "The kernel killed it" in page.text
    assert (page.context["peak_share"], round(page.context["ran_seconds"])) == (1, 59)
    assert "OOM killed" in [marker.label for marker in page.context["charts"][0].markers]


def test_a_flood_of_failures_is_counted(console, ended):
    for number in range(8):
        ended(f"job-{number}", exit_code=1)
    assert titles(console)[4:] == ["job-3 exited with code 1", "8 failures in the last day"]


def test_a_range_narrows_the_whole_timeline(console, member, session):
    calls = [{"id": str(n), "timestamp": f"2026-10-01T10:0{n}:00Z", "toolName": f"tool{n}"} for n in range(5)]
    report(member, "run", receipt(toolCalls=calls), sessionId=str(session.id))
    start = 1790848800
    page = console.get(f"/sessions/{session.id}", {"from": start + 60, "to": start + 180}).context
    assert [call.tool_name for call in page["calls"]] == ["tool2", "tool1"]
    assert {(one.start, one.end) for one in [*page["charts"], page["call_chart"]]} == {
        (start + 60, start + 180)
    }
    for address in (page["viewer"]["volume"], page["viewer"]["options"]["lines"]):
        assert "since=2026-10-01T10%3A01" in address
        assert "until=2026-10-01T10%3A03" in address


def test_a_rule_is_made_fires_and_leads_to_its_lines(console, member, app, project):
    form = {"name": "Panics", "project": project.id, "text": "panic", "threshold": 1, "enabled": "on"}
    form |= {"window_seconds": 60, "hold_seconds": 0}
    refused = console.post("/alerts/rules/new/log_match", form | {"window_seconds": 1})
    assert list(refused.context["form"].errors) == ["window_seconds"]
    console.post("/alerts/rules/new/log_match", form)
    write(member, ["PANIC: the secret"])
    evaluation.evaluate_all()

    assert "Panics" in titles(console)
    assert "the secret" not in console.get("/alerts").text
    assert "1 or more lines have “panic” in 1 min" in console.get("/alerts/rules").text
    alert = Alert.objects.get()
    assert console.get(f"/alerts/{alert.id}").url == f"/apps/{app.id}?icontains=panic"
    console.post(f"/alerts/rules/{alert.rule_id}/remove")
    assert [one.state for one in console.get("/alerts").context["page"]] == ["resolved"]


def test_a_share_is_typed_in_percent(console):
    form = {"name": "Tight", "threshold": "85", "hold_seconds": 30}
    assert console.post("/alerts/rules/new/memory_high", form | {"threshold": 101}).status_code == 400
    console.post("/alerts/rules/new/memory_high", form)
    rule = Rule.objects.get(name="Tight")
    assert (rule.threshold, rule.enabled, rule.project) == (0.85, False, None)
    assert 'value="85"' in console.get(f"/alerts/rules/{rule.id}").text
    console.post(f"/alerts/rules/{rule.id}", form | {"threshold": "92.5", "enabled": "on"})
    rule.refresh_from_db()
    assert (rule.threshold, rule.enabled) == (0.925, True)


def test_a_price_turns_hours_into_dollars(console, member, project, session):
    used = {"provider_type": "docker", "seconds": 7200, "core_seconds": 14400}
    today = timezone.now()
    ComputeDay.objects.create(
        allocation_id=session.id, session_id=session.id, project=project, day=today, **used
    )
    report(member, "run", receipt(at=today.isoformat(), usage=usage(cost=0.25)), sessionId=str(session.id))
    assert "Compute has no price yet" in console.get("/cost").text

    assert (
        console.post("/settings/prices/set", {"provider": "docker", "usd_per_hour": "-1"}).status_code == 400
    )
    console.post("/settings/prices/set", {"provider": "docker", "usd_per_core_hour": "0.5"})
    assert "$2.25" in console.get("/cost?range=today").text
    assert "$2.25" in console.get(f"/sessions/{session.id}").text
    console.post("/settings/prices/remove", {"provider": "docker"})
    assert not Price.objects.exists()
