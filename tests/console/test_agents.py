import re
from datetime import timedelta

import pytest
from django.utils import timezone

from core import keys
from tests.conftest import client_with
from tests.diagnostics.reports import receipt, report, usage
from tests.support.receiver import Receiver

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def used(member, session):
    at = (timezone.now() - timedelta(minutes=5)).isoformat()
    calls = [{"id": "c1", "toolName": "Read"}, {"id": "c2", "toolName": HOSTILE, "status": "error"}]
    paid = receipt(at=at, usage=usage(cost=1.5), toolCalls=calls)
    report(member, "a", paid, agentId=HOSTILE, sessionId=str(session.id))
    report(member, "b", receipt(at=at, provider="openai", model="gpt-4o", usage=usage(1_000_000, 0)))


@pytest.mark.parametrize("span", ["24h", "30d"])
def test_usage_shows_recorded_and_estimated_cost_apart(viewer, used, span):
    page = viewer.get("/usage", {"range": span, "stack": "agent"})
    drawn = {
        chart.title: {series.label: float(sum(series.values.values())) for series in chart.shown}
        for chart in page.context["charts"]
    }
    assert drawn == {
        "Tokens by agent": {"coder": 1_000_000, HOSTILE: 15},
        "Recorded cost by agent": {HOSTILE: 1.5},
        "Estimated cost by agent": {"coder": 2.5},
    }
    assert "$1.50" in page.text and "$2.50" in page.text and "builder" in page.text
    assert HOSTILE not in page.text


def test_filters_narrow_the_page_and_its_csv(viewer, used, session, outsider):
    assert viewer.get("/usage", {"sessionId": session.id}).context["total"].tokens == 15
    assert "No usage" in viewer.get("/usage", {"project": outsider.key.project_id}).text
    rows = viewer.get("/usage/csv", {"by": "model", "agentId": "coder"}).text.splitlines()
    assert [row.split(",")[:3] for row in rows[1:]] == [["openai", "gpt-4o", "1000000"]]


def test_tool_calls(viewer, used):
    def names(**query):
        page = viewer.get("/usage/calls", query)
        assert HOSTILE not in page.text
        return [call.tool_name for call, _ in page.context["calls"]]

    assert (names(), names(status="error"), names(tool="rea")) == ([HOSTILE, "Read"], [HOSTILE], ["Read"])


def test_the_indicator_shows_the_worst_project(viewer, member, outsider):
    seen = {"provider": HOSTILE, "host": "h"}
    member.post("/api/network/observations", seen | {"outcome": "ok"})
    assert viewer.get("/network/indicator?shown=online").status_code == 204
    outsider.post("/api/network/observations", seen | {"outcome": "failed"})
    assert "Network degraded" in viewer.get("/network/indicator?shown=online").text
    assert "Affects &lt;script&gt;" in viewer.get("/network").text


def test_an_operator_manages_probes(console, project, settings):
    with Receiver() as provider:
        form = {"project": project.id, "provider": "local", "url": provider.url}
        assert "SANDSCOPE_OUTBOUND_ALLOW" in console.post("/network/providers", form).text
        settings.OUTBOUND_ALLOW = ["127.0.0.0/8"]
        assert console.post("/network/providers", form).status_code == 302
    console.post(f"/network/providers/{project.probe_targets.get().id}/remove")
    assert not project.probe_targets.exists()


def test_connect_issues_keys_that_work_and_shows_them_once(console, viewer, member):
    form = {"issue": "agent", "project": "acme", "user_id": "owner"}
    assert viewer.post("/connect", form).status_code == 403
    page = console.post("/connect", form, headers={"Host": "127.0.0.1:8000"})
    secret = re.search(r"Bearer%20([\w-]+)", page.text)[1]
    assert "is a loopback address" in page.text
    report(client_with(secret), "run-1", receipt())
    assert member.get("/v1/usage").json()["total"]["queryCount"] == 1
    assert secret not in console.get("/connect").text
    page = console.post("/connect", {"issue": "node", "name": "rack-2"})
    assert keys.find_node(re.search(r"SANDSCOPE_NODE_KEY=([\w-]+)", page.text)[1]).name == "rack-2"


def test_the_indicator_follows_the_network_in_a_browser(page, stack):
    member = stack.member()
    page.goto("/usage")
    page.wait_for_selector("#network-status")
    for host in ("a.test", "b.test"):
        failure = {"provider": "a", "host": host, "outcome": "failed", "subcategory": "dns"}
        member.post("/api/network/observations", json=failure)
    page.click("#network-status:has-text('offline')")
    assert "did not resolve" in page.inner_text(f"tr:has-text('{member.project['name']}')")
    stack.core.delete(f"/core/v1/projects/{member.project['id']}").raise_for_status()
