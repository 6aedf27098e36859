import uuid

import pytest
from django.db import connection

from core import nodes, projects, sessions
from core.audit import SYSTEM
from core.models import Allocation, Node, Session
from telemetry import figures, views
from telemetry.models import RecentSample, SessionFigures
from telemetry.providers.interface import Reason
from telemetry.providers.nodes import REPLY_SECONDS
from tests.conftest import client_with
from tests.telemetry import strict
from tests.telemetry.rig import MIB, T0, observation_of, path_of

LIST = "/core/v1/sandbox/runtime-observations"


def listed(operator, **query):
    return [row["observation"] for row in strict.observations(operator.get(LIST, query))["data"]]


def test_a_running_container_is_observed_and_nothing_is_stored(fleet, operator, session):
    allocation = fleet.allocate(session)
    fleet.at(100)
    fleet.report(allocation, started=20, age=1, cpu_seconds=482.75, memory_limit_bytes=2048 * MIB)

    row = observation_of(operator, session)

    assert (row["status"], row["provider_type"], row["lifecycle_state"]) == ("observed", "docker", "active")
    assert row["instance"]["allocation_id"] == str(allocation.id)
    times = [row[name] - T0 for name in ("allocation_created_at", "started_at", "observed_at", "resolved_at")]
    assert times == [0, 20, 99, 100]
    assert list(row["cpu"].values()) == [482.75, 2.0, None, None]
    assert row["memory"] == {"usage_bytes": 100 * MIB, "limit_bytes": 2048 * MIB}
    assert listed(operator) == [row | {"disk": None}]
    assert allocation.native_id not in operator.get(LIST).content.decode()
    assert not any(read.sampling for read in fleet.reads)
    assert not RecentSample.objects.exists() and not SessionFigures.objects.exists()


@pytest.mark.parametrize(
    "state, lifecycle, reason, provider",
    [
        (None, "pending", "allocation_pending", None),
        ("creating", "pending", "allocation_pending", None),
        ("running", "active", "runtime_not_running", "docker"),
        ("suspended", "sleeping", "runtime_not_running", "docker"),
        *[
            (state, "transitioning", "runtime_not_running", "docker")
            for state in ("quiescing", "suspending", "resuming", "waking")
        ],
        ("cleanup_pending", "stopped", "runtime_not_running", None),
        ("released", "stopped", "runtime_not_running", None),
    ],
)
def test_lifecycle_comes_from_the_allocation(fleet, operator, session, state, lifecycle, reason, provider):
    if state:
        fleet.allocate(session, state)
    row = observation_of(operator, session)
    assert (row["lifecycle_state"], row["reason"], row["provider_type"]) == (lifecycle, reason, provider)
    assert len(fleet.reads) == bool(provider)


def test_a_sample_does_not_change_the_lifecycle(fleet, operator, session):
    fleet.report(fleet.allocate(session, "suspended"))
    row = observation_of(operator, session)
    assert (row["status"], row["lifecycle_state"]) == ("observed", "sleeping")


@pytest.mark.parametrize("mode", ["none", "self_hosted"])
def test_other_modes_are_unsupported(operator, project, mode):
    assert observation_of(operator, sessions.create_session(project, mode=mode))["status"] == "unsupported"


@pytest.mark.parametrize("provider_type", ["e2b", "firecracker"])
def test_a_provider_with_no_source(fleet, operator, session, provider_type):
    fleet.allocate(session, provider_type=provider_type)
    row = observation_of(operator, session)
    assert (row["reason"], row["provider_type"]) == ("source_not_configured", None)


def test_the_current_allocation_is_the_newest_that_has_not_ended(fleet, operator, session):
    fleet.allocate(session)
    fleet.at(1)
    current = fleet.allocate(session)
    fleet.at(2)
    fleet.allocate(session, "released")
    assert observation_of(operator, session)["instance"]["allocation_id"] == str(current.id)


def test_figures_that_are_all_unknown_are_null_and_zero_is_zero(fleet, operator, session):
    fleet.report(fleet.allocate(session), cpu_seconds=None, capacity_cores=None, memory_bytes=0)
    row = observation_of(operator, session)
    assert (row["cpu"], row["memory"]) == (None, {"usage_bytes": 0, "limit_bytes": None})


@pytest.mark.parametrize("skew", [900, -900, 3])
def test_a_nodes_wrong_clock_is_corrected(fleet, operator, session, skew):
    Node.objects.update(clock_skew_seconds=skew + 0.01)
    fleet.at(100)
    fleet.report(fleet.allocate(session), started=40 + skew, age=-skew)
    row = observation_of(operator, session)
    assert row["observed_at"] == T0 + 100
    assert row["started_at"] == pytest.approx(T0 + 40, abs=3)


def test_a_stale_sample_is_unavailable(fleet, operator, session):
    fleet.report(fleet.allocate(session))
    fleet.at(60)
    assert observation_of(operator, session)["reason"] == "sample_unavailable"


def test_a_hung_or_offline_node_costs_only_its_own_rows(fleet, operator, project, monkeypatch):
    monkeypatch.setattr(views, "BATCH_SECONDS", 1)
    hung, offline = (nodes.create_node(name, actor=SYSTEM)[0] for name in ("hung", "offline"))
    fleet.connect(hung)
    fleet.silent.add(hung)
    for second, node in enumerate([None, hung, offline, None]):
        fleet.at(second)
        fleet.report(fleet.allocate(sessions.create_session(project), node=node))
    reasons = [row["reason"] for row in listed(operator, order="asc")]
    assert reasons == [None, "sample_timeout", "sample_unavailable", None]
    assert [len(read.targets) for read in fleet.reads] == [2]


@pytest.mark.parametrize(
    "fault",
    [
        {"claimed_session": str(uuid.UUID(int=1))},
        {"cpu_seconds": -1.0},
        {"cpu_seconds": float("nan")},
        {"capacity_cores": 0.0},
        {"memory_bytes": 2**53},
        {"memory_limit_bytes": 0},
        {"age": -7200},
        "malformed_identity",
        "no environment",
        "labelled later",
    ],
)
def test_an_inconsistent_session_fails_the_api_but_is_one_row_of_figures(fleet, operator, project, fault):
    sound, broken = sessions.create_session(project), sessions.create_session(project)
    fleet.report(fleet.allocate(sound))
    allocation = fleet.allocate(broken)
    fleet.report(allocation, **(fault if isinstance(fault, dict) else {}))
    if fault == "malformed_identity":
        fleet.results[allocation.native_id] = fault
    elif fault == "no environment":
        Session.objects.filter(id=broken.id).update(environment_id=None)
    elif fault == "labelled later":
        Allocation.objects.filter(id=allocation.id).update(claimed_session=str(sound.id))
    broken.refresh_from_db()

    assert strict.refusal(operator.get(LIST)) == (500, "internal_error")
    assert strict.refusal(operator.get(path_of(broken, "runtime-observation"))) == (500, "internal_error")
    assert [row.status for row in figures.live([sound, broken])] == ["observed", "inconsistent"]
    fleet.sample(0)
    assert [sound.figures.status, broken.figures.status] == ["observed", "inconsistent"]
    assert RecentSample.objects.get().session_id == sound.id


def test_a_discovered_container_may_claim_a_session_that_was_taken(fleet, operator, session):
    allocation = fleet.allocate(session)
    Allocation.objects.update(discovered=True, claimed_session=str(uuid.uuid4()))
    fleet.report(allocation, claimed_session=str(uuid.uuid4()))
    assert observation_of(operator, session)["status"] == "observed"


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_cover_every_project_once_even_at_equal_times(fleet, operator, project, order):
    other, gone = (projects.create_project(name, actor=SYSTEM) for name in ("other", "gone"))
    sessions.create_session(gone)
    projects.delete_project(gone, actor=SYSTEM)
    made = []
    for number in range(23):
        fleet.at(number // 5)
        made.append(sessions.create_session([project, other][number % 2]))
    made.sort(key=lambda session: (session.created_at, session.id), reverse=order == "desc")

    seen, query = [], {"limit": 4, "order": order, "unknown": "ignored"}
    while not seen or page["has_more"]:  # noqa: F821
        page = strict.observations(operator.get(LIST, query))
        seen += [(row["project_id"], row["observation"]["id"]) for row in page["data"]]
        query["after"] = page["last_id"]
    assert seen == [(str(session.project_id), str(session.id)) for session in made]
    newest = sorted(made, key=lambda session: (session.created_at, session.id), reverse=True)[:20]
    assert [row["id"] for row in listed(operator)] == [str(session.id) for session in newest]
    assert listed(operator, **query) == []


def test_every_kind_of_session_is_listed_and_new_compute_moves_no_page(fleet, operator, project, session):
    fleet.allocate(session, "released")
    for second, mode in enumerate(["none", "self_hosted"], 1):
        fleet.at(second)
        sessions.create_session(project, mode=mode)
    [first] = listed(operator, order="asc", limit=1)
    assert (first["environment_id"], first["lifecycle_state"]) == (str(session.environment_id), "stopped")
    fleet.at(3)
    fleet.allocate(session)
    assert [row["mode"] for row in listed(operator, order="asc", after=first["id"])] == [
        "none",
        "self_hosted",
    ]


def test_each_row_has_the_time_at_which_it_was_resolved(fleet, operator, project, session, monkeypatch):
    def slow(computes, **_):
        fleet.clock.shift(3)
        return [Reason.TIMEOUT]

    fleet.allocate(session)
    fleet.at(1)
    sessions.create_session(project)
    monkeypatch.setattr("telemetry.providers.nodes.read", slow)
    assert [row["resolved_at"] - T0 for row in listed(operator)] == [1, 4]


def test_a_node_gets_two_seconds_for_one_session_and_five_for_a_page(fleet, operator, session):
    fleet.allocate(session)
    observation_of(operator, session)
    listed(operator)
    assert [read.budget_seconds + REPLY_SECONDS for read in fleet.reads] == [2, 5]


def test_a_page_takes_the_same_few_queries_at_any_size(
    fleet, operator, project, django_assert_max_num_queries
):
    for _ in range(30):
        fleet.report(fleet.allocate(sessions.create_session(project)))
    with django_assert_max_num_queries(6):
        assert len(listed(operator, limit=100)) == 30


@pytest.mark.parametrize(
    "query",
    ["limit=0", "limit=101", "limit=x", "limit=", "limit=1.0", "order=up", "order=", "limit=1&limit=1",
     "order=asc&order=asc", "after=a&after=b"],
)  # fmt: skip
def test_bad_list_queries(operator, query):
    assert strict.refusal(operator.get(f"{LIST}?{query}")) == (400, "invalid_request_error")


def test_what_is_not_found(operator, session):
    other = projects.create_project("other", actor=SYSTEM)
    gone = sessions.create_session(projects.create_project("gone", actor=SYSTEM))
    paths = [f"{LIST}?after={id}" for id in (uuid.uuid4(), "nonsense", gone.id)]
    paths.append(path_of(gone, "runtime-observation"))
    projects.delete_project(gone.project, actor=SYSTEM)
    for route in ("runtime-observation", "runtime-history?start=1&end=2"):
        pairs = [(other.id, session.id), (uuid.uuid4(), session.id), (session.project_id, "x"), ("x", "x")]
        paths += [f"/core/v1/projects/{project}/sessions/{id}/{route}" for project, id in pairs]
    assert {strict.refusal(operator.get(path)) for path in paths} == {(404, "not_found_error")}


def test_one_observation_takes_no_parameters(operator, session):
    response = operator.get(path_of(session, "runtime-observation?limit=1"))
    assert strict.refusal(response) == (400, "unsupported_parameter")


def test_only_the_core_key_is_taken(member, session, node):
    routes = [path_of(session, "runtime-observation"), path_of(session, "runtime-history")]
    for path in [LIST, f"/core/v1/sandbox/nodes/{node.id}", *routes]:
        for client in (member, client_with(""), client_with("wrong")):
            assert strict.refusal(client.get(path)) == (401, "invalid_admin_key")


def test_a_list_over_its_budget(operator, session, monkeypatch):
    monkeypatch.setattr(views, "LIST_SECONDS", 0.05)
    monkeypatch.setattr(views, "observe", lambda *_: connection.cursor().execute("SELECT pg_sleep(30)"))
    assert strict.refusal(operator.get(LIST)) == (503, "execution_unavailable")


def test_live_figures_give_cpu_from_the_second_look(fleet, session):
    allocation = fleet.allocate(session)
    cores = []
    for second, used in [(0, 10.0), (4, 12.0), (4.2, 12.4), (8, 16.0)]:
        fleet.at(second)
        fleet.report(allocation, cpu_seconds=used)
        cores.append(figures.live([session])[0].cpu_cores)
    assert cores == [None, 0.5, 0.5, 1.0]
