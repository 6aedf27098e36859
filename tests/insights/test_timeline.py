import pytest

from core import sessions
from core.models import Session
from logs import catalog, ingest
from tests.diagnostics.reports import receipt, report
from tests.insights.sightings import sight, stamp
from tests.telemetry.rig import MIB, T0, path_of


@pytest.fixture
def lived(fleet, member, node):
    allocation = sight(node)
    session = allocation.session
    for second in (0, 30, 60, 90):
        fleet.at(second)
        calls = [{"id": f"c{second}", "timestamp": stamp(second), "toolName": f"tool-{second}"}]
        report(
            member, "run", receipt(f"r{second}", stamp(second), toolCalls=calls), sessionId=str(session.id)
        )
        for command, stream in [("exe-start", "stdout"), ("other", "stderr")]:
            line = {"ts": stamp(second), "message": "secret", "stream": stream}
            ingest.append(catalog.command_log(session, command), [line])
        fleet.sample(second, allocation, cpu_seconds=second, peak_memory_bytes=(200 + second) * MIB)
    sight(node, state="paused")
    fleet.at(95)
    sight(node)
    fleet.at(101)
    facts = {"finished": 100, "exit_code": 137, "oom_killed": True, "oom_events": 1, "oom_times": [T0 + 99]}
    sight(node, **facts)
    sight(node, **facts, state="removed", removed=True)
    fleet.at(5000)
    return session


def test_by_default_it_covers_the_whole_life(operator, lived):
    response = operator.get(path_of(lived, "timeline"))
    found = response.json()
    assert (found["since"], found["until"]) == (stamp(0), stamp(131))
    assert [(each["event"], each["at"], each["cause"]) for each in found["lifecycle"]] == [
        ("started", stamp(0), None),
        ("suspended", stamp(90), None),
        ("running", stamp(95), None),
        ("out_of_memory", stamp(99), None),
        ("ended", stamp(100), "oom_killed"),
    ]
    assert [point["cpu_cores"] for point in found["points"]] == [None, 1, 1, 1]
    assert [point["input_tokens"] for point in found["points"]] == [10, 20, 30, 40]
    assert [(bucket["lines"], bucket["errors"]) for bucket in found["output"]["buckets"]] == [(2, 1)] * 4
    assert b"secret" not in response.content


def test_a_range_narrows_every_track(operator, lived):
    found = operator.get(path_of(lived, "timeline"), {"since": stamp(30), "until": stamp(90)}).json()
    assert [point["peak_memory_bytes"] for point in found["points"]] == [230 * MIB, 260 * MIB]
    assert [call["tool_name"] for call in found["tool_calls"]] == ["tool-30", "tool-60"]
    assert found["lifecycle"] == []
    assert sum(bucket["lines"] for bucket in found["output"]["buckets"]) == 4
    assert b"".join(operator.get(found["output"]["url"])).count(b"secret") == 2


def test_its_lifecycle_moves_with_a_container_that_is_registered(fleet, operator, node, session):
    found = sight(node).session
    sessions.register_allocation(session, provider_type="docker", native_id="id-box", state="running")
    assert not Session.objects.filter(id=found.id).exists()
    assert [each["event"] for each in operator.get(path_of(session, "timeline")).json()["lifecycle"]] == [
        "started"
    ]


@pytest.mark.parametrize(
    "query, status",
    [("since=7d", 200), ("since=1970-01-01&until=1970-01-02", 200), ("until=2200-01-01", 200),
     ("since=8d", 400), ("since=1h&until=2h", 400), ("since=soon", 400),
     ("max_points=1", 400), ("start=1", 400)],
)  # fmt: skip
def test_ranges(operator, session, query, status):
    assert operator.get(path_of(session, f"timeline?{query}")).status_code == status
