import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from core import projects, sessions
from core.audit import SYSTEM
from core.models import AuditEntry, Node
from tests.diagnostics.reports import receipt, report, usage
from tests.insights.sightings import sight, stamp
from tests.telemetry.rig import MIB, path_of

GIB = 2**30
MIDNIGHT = 16 * 3600
SIZE = {"capacity_cores": 2.0, "memory_limit_bytes": 4 * GIB}


@pytest.fixture
def box(fleet, project, node):
    return sight(node)


@pytest.fixture
def priced(operator):
    """An hour of 2 cores and 4 GiB comes to $36, which is a cent a second."""
    rates = {"usd_per_hour": 4, "usd_per_core_hour": "10", "usd_per_gib_hour": 3}
    assert operator.put("/core/v1/prices/docker", rates).status_code == 200


def run(fleet, box, counters, start=0, **figures):
    for index, used in enumerate(counters):
        fleet.sample(start + 30 * index, box, cpu_seconds=used, **SIZE | figures)


def cost_of(operator, session):
    return operator.get(path_of(session, "cost")).json()


def seconds(operator, session):
    cost = cost_of(operator, session)
    return [round(cost[f"{name}_hours"] * 3600) for name in ("compute", "idle", "unknown")]


def work(member, session, id, at, duration_ms=None):
    calls = [{"id": id, "timestamp": stamp(at), "toolName": "fetch", "durationMs": duration_ms}]
    made = receipt(id, stamp(at), usage=None, toolCalls=calls) if duration_ms else receipt(id, stamp(at))
    report(member, "run", made, sessionId=str(session.id))


def test_compute_is_unpriced_until_the_operator_prices_it_and_tokens_add_to_it(fleet, operator, member, box):
    run(fleet, box, [0, 30, 30, 30])
    report(member, "run", receipt(at=stamp(-9000), usage=usage(cost=0.25)), sessionId=str(box.session_id))
    unpriced = cost_of(operator, box.session)
    assert (unpriced["compute_usd"], unpriced["total_usd"], unpriced["unpriced_hours"]) == (
        None,
        "0.25",
        0.025,
    )

    operator.put("/core/v1/prices/default", {"usd_per_hour": 400})
    assert cost_of(operator, box.session)["compute_usd"] == "10"
    operator.put("/core/v1/prices/Docker", {"usd_per_core_hour": 12, "usd_per_gib_hour": 3})
    cost = cost_of(operator, box.session)
    assert [cost[f"{name}_usd"] for name in ("compute", "idle", "token", "total")] == [
        "0.9",
        "0.6",
        "0.25",
        "1.15",
    ]
    assert AuditEntry.objects.filter(action="price.set").count() == 2

    assert operator.delete("/core/v1/prices/docker").status_code == 204
    assert [price["provider_type"] for price in operator.get("/core/v1/prices").json()["data"]] == ["default"]


@pytest.mark.parametrize("body", [{"usd_per_hour": -1}, {"usd_per_hour": "NaN"}, {"per_hour": 1}, []])
def test_a_bad_price_is_refused(operator, body):
    assert operator.put("/core/v1/prices/docker", body).status_code == 400


def test_a_long_build_is_not_idle(fleet, operator, box):
    run(fleet, box, [0, 30, 60, 90])
    assert seconds(operator, box.session) == [90, 0, 0]


def test_a_gap_is_unknown_and_a_pause_is_not_charged(fleet, operator, box):
    run(fleet, box, [0, 0])
    run(fleet, box, [0, 0], start=630)
    assert seconds(operator, box.session) == [660, 60, 600]
    for second, result in [(690, "sample_unavailable"), (720, None), (750, "runtime_not_running")]:
        fleet.results[box.native_id] = result
        fleet.sample(second, None if result else box, **SIZE)
    run(fleet, box, [0, 0], start=9000 - 30)
    assert seconds(operator, box.session) == [750, 90, 660]


def test_tokens_and_tool_calls_are_not_idle_even_when_reported_afterwards(fleet, operator, member, box):
    run(fleet, box, [0, 0])
    work(member, box.session, "request", 50)
    run(fleet, box, [0] * 10, start=60)
    assert seconds(operator, box.session) == [330, 290, 0]
    work(member, box.session, "slow-tool", 150, duration_ms=100_000)
    work(member, box.session, "overlapping", 160, duration_ms=10_000)
    run(fleet, box, [0], start=360)
    assert seconds(operator, box.session) == [360, 190, 0]


def test_a_tool_call_that_is_stamped_with_its_end_is_not_idle(fleet, operator, member, box):
    run(fleet, box, [0] * 11)
    work(member, box.session, "slow-tool", 300, duration_ms=200_000)
    run(fleet, box, [0], start=330)
    assert seconds(operator, box.session) == [330, 100, 0]


def test_the_costliest_sessions_are_ranked_by_compute_and_tokens(fleet, operator, member, node, priced):
    long, talkative, brief = (sight(node, name) for name in ("long", "talkative", "brief"))
    operator.put("/core/v1/prices/default", {"usd_per_hour": 10_000})
    for second, running in [(0, [long, talkative, brief]), (30, [long, talkative, brief]), (60, [long])]:
        fleet.at(second)
        for box in (long, talkative, brief):
            fleet.results[box.native_id] = "sample_unavailable"
        for box in running:
            fleet.report(box, cpu_seconds=0, **SIZE)
        fleet.sample(second)
    spent = receipt(at=stamp(0), usage=usage(cost=0.2))
    report(member, "run", spent, sessionId=str(talkative.session_id))
    found = operator.get("/core/v1/cost?limit=2").json()
    listed = [(row["name"], row["cost"]["total_usd"]) for row in found["sessions"]]
    assert (listed, found["session_count"]) == ([("long", "0.6"), ("talkative", "0.5")], 3)


def test_a_run_between_two_sweeps_and_the_last_stretch_are_counted_once(fleet, operator, project, node, box):
    run(fleet, box, [0, 30])
    fleet.at(50)
    brief = sight(node, "brief", started=35, finished=45, exit_code=0)
    sight(node, finished=42, exit_code=0)
    for second in (60, 90):
        fleet.sample(second)
    assert (seconds(operator, brief.session), seconds(operator, box.session)) == ([10, 0, 10], [42, 0, 12])


def test_a_container_with_no_limits_is_charged_for_what_it_uses(fleet, operator, box):
    Node.objects.update(host={"cpu_count": 64})
    run(fleet, box, [0, 18], capacity_cores=64.0, memory_limit_bytes=None, memory_bytes=3 * GIB)
    cost = cost_of(operator, box.session)
    assert (cost["core_hours"], cost["gib_hours"]) == pytest.approx((18 / 3600, 90 / 3600))


def test_a_projects_cost_goes_by_day_and_outlives_its_sessions(
    fleet, operator, member, outsider, node, priced
):
    fleet.at(MIDNIGHT - 20)
    box = sight(node, started=MIDNIGHT - 20)
    run(fleet, box, [0, 30, 60], start=MIDNIGHT - 20, started=MIDNIGHT - 20)
    report(member, "elsewhere", receipt(at=stamp(MIDNIGHT), usage=usage(cost=1)))

    assert member.get("/v1/cost", {"until": "2027-01-15"}).json()["total"]["total_usd"] == "0.2"
    assert member.get("/v1/cost", {"since": "2027-01-16"}).json()["total"]["total_usd"] == "1.4"
    assert member.get("/v1/cost", {"since": "2027-01-17"}).status_code == 400
    assert outsider.get("/v1/cost").json()["sessions"] == []
    everything = operator.get("/core/v1/cost").json()
    assert (everything["total"]["total_usd"], everything["projects"][0]["name"]) == ("1.6", "acme")
    assert [(row["name"], row["cost"]["total_usd"]) for row in everything["sessions"]] == [("box", "0.6")]

    sessions.delete_session(box.session, actor=SYSTEM)
    after = operator.get(f"/core/v1/projects/{box.session.project_id}/cost").json()
    assert (after["total"]["total_usd"], after["sessions"][0]["name"]) == ("1.6", None)


def test_cost_moves_with_a_container_that_is_registered(fleet, operator, member, box):
    run(fleet, box, [0, 0])
    owner = sessions.create_session(projects.create_project("other", actor=SYSTEM))
    sessions.register_allocation(owner, provider_type="docker", native_id=box.native_id, state="running")
    run(fleet, box, [0], start=60)
    assert seconds(operator, owner) == [60, 60, 0]
    assert member.get("/v1/cost").json()["total"]["compute_hours"] == 0


def test_waste_lists_the_idle_and_the_oversized_with_the_money_at_stake(
    fleet, member, outsider, node, priced
):
    idle, busy, roomy = (sight(node, name) for name in ("idle", "busy", "roomy"))
    for second in range(0, 601, 30):
        assert member.get("/v1/waste").json()["oversized"]["count"] == 0
        fleet.at(second)
        fleet.report(idle, cpu_seconds=2 * min(second, 240), memory_bytes=3 * GIB, **SIZE)
        fleet.report(busy, cpu_seconds=second, peak_memory_bytes=2 * GIB if second == 60 else None, **SIZE)
        fleet.sample(second, roomy, cpu_seconds=second / 5, memory_bytes=500 * MIB, **SIZE)

    waste = member.get("/v1/waste").json()
    [row] = waste["idle"]["data"]
    assert (row["name"], row["idle_seconds"], row["usd_per_hour"], row["usd_so_far"]) == (
        "idle",
        360,
        "36",
        "3.6",
    )
    [row] = waste["oversized"]["data"]
    assert (row["name"], row["suggested_memory_bytes"], row["suggested_cores"]) == ("roomy", GIB, 0.5)
    assert row["usd_per_hour"] == waste["oversized"]["usd_per_hour"] == "24"
    assert member.get("/v1/waste?min_idle_seconds=361").json()["idle"]["count"] == 0
    assert outsider.get("/v1/waste").json()["idle"]["count"] == 0
    fleet.at(900)
    assert member.get("/v1/waste").json()["idle"]["count"] == 0, (
        "without samples, nothing is known to be idle"
    )


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from([30, 500]), st.booleans(), st.integers(0, 400)), max_size=7))
def test_every_second_is_counted_once(fleet, operator, member, box, life):
    with transaction.atomic():
        now = used = gaps = quiet = 0
        run(fleet, box, [0])
        for number, (wait, busy, tool_seconds) in enumerate(life):
            now, used = now + wait, used + busy * wait
            gaps, quiet = gaps + (wait > 30) * wait, quiet + (wait == 30 and not busy) * wait
            fleet.at(now)
            if tool_seconds % 2:
                work(
                    member, box.session, f"call-{number}", now - tool_seconds, duration_ms=tool_seconds * 500
                )
            run(fleet, box, [used], start=now)
        total, idle, unknown = seconds(operator, box.session)
        transaction.set_rollback(True)
    assert (total, unknown) == (now, gaps)
    assert 0 <= idle <= quiet
    assert idle == quiet or any(tool_seconds % 2 for *_, tool_seconds in life)
