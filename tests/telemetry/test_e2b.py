import uuid
from collections import Counter

import pytest

from core import sessions
from core.models import Allocation, Notice, Session
from telemetry import tasks
from telemetry.models import SessionFigures
from telemetry.observations import observe
from telemetry.providers.interface import Reason
from tests.telemetry import strict
from tests.telemetry.e2b_cloud import KEY, Cloud
from tests.telemetry.rig import T0, history_of, observation_of, path_of

LIST, METRICS = "/v2/sandboxes", "/sandboxes/metrics"


@pytest.fixture
def cloud(fleet, monkeypatch):
    server = Cloud()
    monkeypatch.setenv("E2B_API_URL", server.url)
    monkeypatch.setenv("E2B_API_KEY", KEY)
    yield server
    server.close()
    # Any other route could wake or renew a sandbox.
    assert set(server.requests) <= {LIST, METRICS}


def register(session, id="sbx1"):
    return sessions.register_allocation(session, provider_type="e2b", native_id=id, state="running")


@pytest.fixture
def sandbox(cloud, session):
    cloud.start("sbx1")
    return register(session)


def test_a_sandbox_gives_its_ratio_unclamped_and_its_disk(fleet, cloud, operator, session, sandbox):
    fleet.at(20)
    cloud.measure("sbx1", cpuUsedPct=130.0)
    row = observation_of(operator, session)
    assert (row["provider_type"], row["started_at"], row["observed_at"]) == ("e2b", T0, T0 + 20)
    assert list(row["cpu"].values()) == [None, 2, None, 1.3]
    assert row["memory"] == {"usage_bytes": 1000, "limit_bytes": 4000}
    for total, disk in [(100, {"usage_bytes": 70, "limit_bytes": 100}), (0, None)]:
        cloud.measure("sbx1", diskTotal=total)
        page = strict.observations(operator.get("/core/v1/sandbox/runtime-observations"))
        assert page["data"][0]["observation"]["disk"] == disk


def test_reasons(fleet, cloud, operator, session, sandbox):
    def reason():
        return observation_of(operator, session)["reason"]

    assert reason() == "sample_unavailable", "no point yet"
    cloud.measure("sbx1")
    assert reason() is None
    cloud.start("sbx1", "paused")
    assert reason() == "runtime_not_running"
    fleet.at(10)
    cloud.start("sbx1")
    assert reason() == "sample_unavailable", "its only point is from before it resumed"
    cloud.measure("sbx1")
    fleet.at(70)
    assert reason() == "sample_unavailable", "the same point for a minute"
    del cloud.sandboxes["sbx1"]
    assert reason() == "runtime_not_running"


@pytest.mark.parametrize("route, status", [(LIST, 401), (LIST, 502), (METRICS, 429), (METRICS, 500)])
def test_an_error_from_e2b_is_not_retried_or_passed_on(cloud, operator, session, sandbox, route, status):
    cloud.failing[route] = status
    assert observation_of(operator, session)["reason"] == "sample_unavailable"
    assert cloud.requests.count(route) == 1


@pytest.mark.parametrize("change", [{"memUsed": -1}, {"cpuUsedPct": "high"}, {"timestampUnix": 2**62}, {}])
def test_invalid_evidence_or_another_owner_fails_the_read(cloud, operator, session, sandbox, change):
    cloud.start("sbx1", sandscope_session=str(session.id if change else uuid.uuid4()))
    cloud.measure("sbx1", **change)
    response = operator.get(path_of(session, "runtime-observation"))
    assert strict.refusal(response) == (500, "internal_error")
    assert b"sbx1" not in response.content


def test_history_averages_the_reported_ratios(fleet, cloud, operator, session, sandbox):
    for second, percent in [(0, 10.0), (30, 50.0), (60, 80.0)]:
        fleet.at(second)
        cloud.measure("sbx1", cpuUsedPct=percent)
        fleet.sample(second)
    [series] = history_of(operator, session, max_points=2)["series"]
    assert [point["cpu"]["utilization_ratio"] for point in series["points"]] == pytest.approx([0.3, 0.8])
    assert SessionFigures.objects.get().cpu_cores == 1.6


def test_a_large_account_is_read_in_batches_and_a_slow_one_costs_only_its_own(cloud):
    for number in range(230):
        cloud.start(f"s{number}")
        cloud.measure(f"s{number}")
    tasks.discover_e2b()
    assert cloud.requests == [LIST] * 3
    found = list(Session.objects.all())
    cloud.slow.add(found[-1].name)
    cloud.requests.clear()
    timed_out = Counter(each.outcome is Reason.TIMEOUT for each in observe(found, 3) if not each.measurement)
    assert timed_out == {True: 30}
    assert cloud.requests == [LIST] + [METRICS] * 3


def test_a_sandbox_beyond_the_first_page_is_found_before_any_discovery(cloud, operator, session, sandbox):
    cloud.measure("sbx1")
    for number in range(100):
        cloud.start(f"s{number}")
    assert observation_of(operator, session)["status"] == "observed"


def test_discovery_follows_metadata_and_state(cloud, project):
    id = uuid.uuid4()
    cloud.start("plain")
    cloud.start("mine", sandscope_session=str(id), sandscope_project=project.name, name="coder")
    cloud.start("hidden", sandscope_ignore="true")
    tasks.discover_e2b()
    assert set(Session.objects.values_list("name", "project__name")) == {
        ("plain", "default"),
        ("coder", "acme"),
    }
    assert Session.objects.get(name="coder").id == id

    cloud.sandboxes["mine"].state = type(cloud.sandboxes["mine"].state).PAUSED
    del cloud.sandboxes["plain"]
    tasks.discover_e2b()
    assert dict(Allocation.objects.values_list("native_id", "state")) == {
        "plain": "released",
        "mine": "suspended",
    }


@pytest.mark.parametrize("mode, names", [("labelled", ["tagged"]), ("off", [])])
def test_discovery_obeys_its_mode(cloud, settings, mode, names):
    settings.DISCOVER = mode
    cloud.start("plain")
    cloud.start("tagged", sandscope_project="default")
    tasks.discover_e2b()
    assert list(Session.objects.values_list("name", flat=True)) == names


def test_a_listing_that_breaks_off_ends_nothing_and_tells_the_operator(cloud):
    cloud.start("oldest")
    tasks.discover_e2b()
    for number in range(100):
        cloud.start(f"s{number}")
    cloud.failing["100"] = 500
    tasks.discover_e2b()
    assert Allocation.objects.get().state == "running"
    assert "answered 500" in Notice.objects.get().message
    cloud.failing.clear()
    cloud.sandboxes.clear()
    tasks.discover_e2b()
    assert not Notice.objects.exists()
