from datetime import timedelta

import pytest
from django.utils import timezone

from core import sessions
from core.models import Node, Notice
from telemetry import sampler
from telemetry.models import HostMinute, SessionFigures

MIB = 2**20


@pytest.fixture
def sandbox(project):
    sampler.announce()

    def make(name, state="running", provider="docker", **figures):
        session = sessions.create_session(project, name=name)
        sessions.register_allocation(session, provider_type=provider, native_id=f"id-of-{name}", state=state)
        if figures:
            measured = {"status": "observed", "sampled_at": timezone.now()}
            SessionFigures.objects.create(session=session, **measured | figures)
        return session

    return make


def names(console, **query):
    return [row.session.name for row in console.get("/sessions", query).context["rows"]]


def test_sorting_puts_the_unknown_and_the_stale_last(console, sandbox):
    sandbox("stale", cpu_cores=9, memory_bytes=9 * MIB, sampled_at=timezone.now() - timedelta(hours=1))
    sandbox("busy", cpu_cores=2, memory_bytes=MIB)
    sandbox("large", cpu_cores=0, memory_bytes=5 * MIB)
    sandbox("ended", "released")
    assert names(console, sort="cpu") == ["busy", "large", "ended", "stale"]
    assert names(console, sort="memory") == ["large", "busy", "ended", "stale"]
    assert names(console) == ["large", "busy", "stale", "ended"]
    assert "9 MiB" not in console.get("/sessions").text


def test_filters_and_search(console, sandbox, node):
    first = sandbox("Alpha")
    sandbox("beta", "suspended", "e2b")
    sandbox("gamma", "released")
    for query, found in [
        ({"q": " ALP "}, ["Alpha"]),
        ({"q": str(first.id)[:8].upper()}, ["Alpha"]),
        ({"q": "id-of-g"}, ["gamma"]),
        ({"q": "%"}, []),
        ({"state": "sleeping"}, ["beta"]),
        ({"state": "ended"}, ["gamma"]),
        ({"provider": "e2b"}, ["beta"]),
        ({"node": node.id, "state": "running"}, ["Alpha"]),
    ]:
        assert names(console, **query) == found, query


def test_pages_keep_the_filters(console, sandbox):
    for number in range(51):
        sandbox(f"box-{number:02}")
    assert "?sort=name&amp;q=box&amp;page=2" in console.get("/sessions?sort=name&q=box").text
    assert names(console, sort="name", q="box", page=2) == ["box-50"]


def test_figures_have_units_and_limits(console, sandbox):
    memory = {"memory_bytes": 768 * MIB, "memory_limit_bytes": 2048 * MIB}
    sandbox("cloud", provider="e2b", cpu_ratio=0.25, cpu_cores=0.5, capacity_cores=2, **memory)
    page = console.get("/sessions").text
    assert "768 MiB of 2 GiB" in page
    assert "25% of 2 cores" in page


@pytest.mark.parametrize("headers", [{}, {"HX-Request": "true"}])
def test_an_inconsistent_session_is_one_bad_row(console, sandbox, headers):
    sandbox("fine")
    bad = sandbox("bad")
    bad.allocations.update(claimed_session="someone-else")
    sampler.sweep()
    rows = console.get("/sessions", headers=headers).context["rows"]
    assert [(row.session.name, row.status.tone == "bad") for row in rows] == [("bad", True), ("fine", False)]
    assert "Inconsistent" in console.get(f"/sessions/{bad.id}", headers=headers).text
    assert "cannot be read" in console.get("/").text


def test_names_stay_text(console, sandbox, node):
    session = sandbox("<script>alert(1)</script>")
    Node.objects.update(name=session.name)
    for path in ("/", "/sessions", f"/sessions/{session.id}", "/nodes", f"/nodes/{node.id}"):
        page = console.get(path).text
        assert "&lt;script&gt;alert(1)" in page
        assert session.name not in page


def test_without_docker_the_overview_shows_the_machine(console, node):
    sampler.announce()
    host = {"cpu_utilization": 0.35, "total_memory_bytes": 16 * 2**30, "available_memory_bytes": 12 * 2**30}
    Node.objects.update(channel="c", last_seen_at=timezone.now(), diagnostic="docker_unavailable", host=host)
    page = console.get("/").text
    for said in (
        "Nothing needs attention",
        "Docker is not available",
        "35%",
        "4 GiB",
        "of 16 GiB",
        "sandscope run --",
    ):
        assert said in page


def test_the_overview_leads_with_the_worst(console, node, session):
    notice = Notice.objects.create(subject="x", message="It went to default.", session=session)
    Node.objects.update(channel="c", last_seen_at=timezone.now(), clock_skew_seconds=-900)
    Node.objects.create(name="far", last_seen_at=timezone.now() - timedelta(hours=1))
    assert [concern.title for concern in console.get("/").context["concerns"]] == [
        "No samples are being taken",
        "far is offline",
        f"The clock of {node.name} is 15 min behind",
        "Notice",
    ]
    assert "15 min behind" in console.get("/nodes").text
    console.post(f"/notices/{notice.id}/dismiss")
    assert notice.message not in console.get("/").text


@pytest.mark.parametrize("range, points", [("1h", 60), ("6h", 72), ("24h", 96)])
def test_a_nodes_charts_leave_gaps(console, node, range, points):
    minute = timezone.now().replace(second=0, microsecond=0) - timedelta(minutes=30)
    HostMinute.objects.create(node=node, start=minute, cpu_utilization_max=0.4)
    cpu = console.get(f"/nodes/{node.id}", {"range": range}).context["charts"][0].description()
    values = cpu["series"][0]["values"]
    assert (len(values), values.count(0.4), values.count(None)) == (points, 1, points - 1)
