import pytest

from core import nodes, sessions
from core.audit import SYSTEM
from core.evidence import Evidence, Kill
from core.models import AuditEntry
from logs import catalog, ingest
from tests.diagnostics.reports import receipt, report
from tests.insights.sightings import sight, stamp
from tests.telemetry.rig import MIB, T0, path_of

END = T0 + 100


def ooms(*times):
    return {"oom_killed": True, "oom_events": len(times), "oom_times": list(times)}


def report_of(operator, session):
    return operator.get(path_of(session, "report")).json()


@pytest.mark.parametrize(
    "code, facts, cause, children",
    [
        (0, {}, "exited", 0),
        (3, {}, "exited", 0),
        (255, {}, "exited", 0),
        (137, ooms(END - 0.1), "oom_killed", 0),
        (137, ooms(END - 50, END - 0.1, END + 0.1), "oom_killed", 1),
        (137, {"oom_killed": True, "end_witnessed": False}, "oom_killed", 0),
        (137, {}, "signalled", 0),
        (139, {}, "signalled", 0),
        (137, {"kills": [Kill(9, END)]}, "signalled", 0),
        (0, {"kills": [Kill(2, END - 1)]}, "signalled", 0),
        (3, {"kills": [Kill(1, END - 1)]}, "exited", 0),
        (3, {"kills": [Kill(15, END - 90)]}, "exited", 0),
        (0, {"kills": [Kill(15, END)], "stopped_at": END}, "stopped", 0),
        (137, {"kills": [Kill(15, END - 10), Kill(9, END)]}, "stopped", 0),
        # A child was killed for memory, and the sandbox ended in some other way.
        (3, ooms(END - 0.1), "exited", 1),
        (137, ooms(END - 50), "signalled", 1),
        (137, ooms(END - 1) | {"kills": [Kill(9, END)]}, "signalled", 1),
        (None, {"end_witnessed": False}, "unknown", 0),
        (None, {"crashed": True}, "unknown", 0),
    ],
)
def test_causes(fleet, operator, project, node, code, facts, cause, children):
    fleet.at(101)
    found = report_of(operator, sight(node, finished=100, exit_code=code, **facts).session)
    assert found["end"] == {"cause": cause, "exit_code": code, "at": stamp(100)}
    assert found["children_oom_killed"] == children
    assert found["evidence"]


def test_a_session_that_lives_has_no_end_but_has_its_figures(fleet, operator, project, node, session):
    assert report_of(operator, session)["end"] is None
    fleet.at(20)
    earlier = Evidence(started_at=T0, finished_at=T0 + 5, exit_code=1, end_witnessed=True)
    allocation = sight(node, started=10, previous=earlier, **ooms(T0 + 15))
    throttled = {"cpu_periods": 200, "throttled_periods": 50, "throttled_seconds": 2.5}
    fleet.sample(30, allocation, peak_memory_bytes=300 * MIB, memory_limit_bytes=400 * MIB, **throttled)

    found = report_of(operator, allocation.session)
    assert (found["end"], found["children_oom_killed"]) == (None, 1)
    assert found["previous_end"] == {"cause": "exited", "exit_code": 1, "at": stamp(5)}
    assert (found["peak_memory_bytes"], found["peak_memory_ratio"]) == (300 * MIB, 0.75)
    assert found["cpu_throttling"] == {"ratio": 0.25, "seconds": 2.5}

    sight(node, started=10, state="removed", removed=True)
    fleet.sample(60)
    gone = report_of(operator, allocation.session)
    assert gone["end"] == {"cause": "unknown", "exit_code": None, "at": stamp(30)}
    assert (gone["peak_memory_ratio"], gone["cpu_throttling"]) == (0.75, found["cpu_throttling"])


def test_an_oom_kill_and_removal_between_two_samples_is_recorded(fleet, operator, project, node):
    fleet.sample(0)
    fleet.at(20)
    facts = {"memory_limit_bytes": MIB, "peak_memory_bytes": MIB, "peak_inferred": True, "removed": True}
    gone = sight(node, started=5, finished=6, state="removed", exit_code=137, **facts, **ooms(T0 + 6))
    fleet.sample(30)
    found = report_of(operator, gone.session)
    assert (found["end"]["cause"], found["peak_memory_ratio"]) == ("oom_killed", 1)
    assert found["peak_memory_inferred"]


def test_a_registered_container_has_its_end_though_its_owner_has_not_said_so(fleet, operator, node, session):
    sessions.register_allocation(session, provider_type="docker", native_id="id-box", state="running")
    fleet.at(10)
    assert sight(node, finished=9, exit_code=3).state == "running"
    assert report_of(operator, session)["end"]["exit_code"] == 3


def test_a_lost_node(fleet, clock, operator, session):
    remote, _ = nodes.create_node("remote", actor=SYSTEM)
    fleet.connect(remote)
    fleet.allocate(session, node=remote)
    clock.shift(40)
    assert report_of(operator, session)["end"] is None
    clock.shift(10)
    assert report_of(operator, session)["end"] == {"cause": "node_lost", "exit_code": None, "at": stamp(0)}
    fleet.at(60)
    assert report_of(operator, session)["end"] is None
    operator.delete(f"/core/v1/sandbox/nodes/{remote.id}")
    assert report_of(operator, session)["end"]["cause"] == "node_lost"


def test_the_last_tool_call_and_an_audited_link_to_the_last_lines(operator, member, session):
    made = [
        {"id": name, "timestamp": stamp(-(10**8) + at), "toolName": name} for name, at in [("b", 2), ("a", 1)]
    ]
    report(member, "run", receipt(toolCalls=made), sessionId=str(session.id))
    ingest.append(catalog.command_log(session), [{"message": "last words"}])

    found = report_of(operator, session)
    assert found["last_tool_call"]["tool_name"] == "b"
    assert not AuditEntry.objects.filter(action="log.read").exists()
    assert b"last words" in b"".join(operator.get(found["last_lines_url"]))
    assert AuditEntry.objects.get(action="log.read").log_read["session"] == str(session.id)
    own = member.get(f"/v1/sandboxes/{session.id}/report").json()
    assert b"last words" in b"".join(member.get(own["last_lines_url"]))


@pytest.mark.parametrize("route", ["report", "timeline", "cost"])
def test_only_its_project_and_the_operator_can_read(reader, outsider, session, route):
    assert reader.get(f"/v1/sandboxes/{session.id}/{route}").status_code == 200
    assert outsider.get(f"/v1/sandboxes/{session.id}/{route}").status_code == 404
    assert reader.get(path_of(session, route)).status_code == 401


def test_an_end_is_never_before_its_start(fleet, operator, project, node):
    fleet.at(60)
    box = sight(node, started=10, finished=9, exit_code=0)
    found = report_of(operator, box.session)
    assert found["end"]["at"] == found["started_at"] == stamp(10)
