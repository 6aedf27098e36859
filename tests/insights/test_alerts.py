import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from core import applications, nodes
from core.audit import SYSTEM
from core.evidence import Kill
from core.models import Event, Node
from diagnostics.alerts import evaluation
from diagnostics.alerts.models import Alert, Rule
from logs import catalog, ingest
from tests.diagnostics.reports import receipt, report, usage
from tests.insights.sightings import sight, stamp
from tests.telemetry.rig import MIB, T0
from tests.telemetry.test_sampler import in_thread

RULES = "/core/v1/alert-rules"


@pytest.fixture(autouse=True)
def no_rules(install):
    Rule.objects.all().delete()


def add(client, kind, path=RULES, **settings):
    response = client.post(path, {"kind": kind, **settings})
    assert response.status_code == 201, response.json()
    return response.json()


def check():
    """Evaluates every rule twice, and gives what that announced."""
    before = list(Event.objects.values_list("id", flat=True))
    for rule in [*Rule.objects.all()] * 2:
        evaluation.evaluate(rule.id)
    new = Event.objects.exclude(id__in=before).filter(type__startswith="alert.")
    return sorted((event.type.removeprefix("alert."), event.data["subject"]["name"]) for event in new)


@pytest.mark.parametrize("app_name", [None, "api"])
def test_an_alert_waits_out_its_hold_and_fires_and_resolves_once(
    fleet, operator, member, outsider, node, app_name
):
    add(operator, "memory_high", hold_seconds=60)
    box, announced = sight(node, app=app_name), {}
    # A brief spike, then a spell with a dip and a missing sample in it, then calm.
    for index, used in enumerate([95, 95, 50, 95, 95, 95, 50, 95, None, None, None, 95, 50, 50, 50, 50]):
        fleet.results[box.native_id] = "sample_unavailable"
        fleet.sample(30 * index, used and box, memory_bytes=(used or 0) * MIB, memory_limit_bytes=100 * MIB)
        if told := check():
            announced[index] = told
    assert announced == {5: [("fired", "box")], 14: [("resolved", "box")]}

    [alert] = member.get("/v1/alerts").json()["data"]
    assert [alert[name] for name in ("since", "fired_at", "resolved_at")] == [
        stamp(90),
        stamp(150),
        stamp(420),
    ]
    assert alert["message"].endswith("uses 95% of its 100 MiB of memory.")
    [event] = member.get("/v1/events?type=alert.fired").json()["data"]
    assert (event["data"]["id"], event["data"]["subject"]["app"]) == (alert["id"], app_name or "")
    assert member.get("/v1/alerts?state=firing").json()["data"] == []
    assert outsider.get("/v1/alerts").json()["data"] == []


def test_an_oom_kill_fires_for_a_child_too_but_not_for_an_old_one(fleet, operator, project, node):
    add(operator, "oom_kill")
    sight(node, "old", started=-5000, finished=-4000, exit_code=137, oom_killed=True)
    sight(node, "plain", started=-2, finished=-1, exit_code=137)
    sight(node, "parent", started=-9, oom_killed=True, oom_events=1, oom_times=[T0 - 1])
    sight(node, "worker", started=-9, finished=-1, exit_code=137, oom_killed=True, app="api")
    assert check() == [("fired", "parent"), ("fired", "worker")]
    fleet.at(900)
    assert check() == [("resolved", "parent"), ("resolved", "worker")]


def test_a_restart_loop_is_not_the_same_as_being_stopped_and_woken(fleet, operator, session, node):
    add(operator, "restart_loop")
    for second in (10, 20, 30):
        assert check() == []
        fleet.at(second + 1)
        fleet.allocate(session, "released")
        times = {"started": second - 5, "finished": second, "app": "api"}
        sight(node, "crashing", exit_code=1, **times)
        sight(node, "napping", exit_code=0, kills=[Kill(15, T0 + second)], stopped_at=T0 + second, **times)
    assert check() == [("fired", "crashing")]


def test_node_alerts_go_to_the_operators_project(fleet, clock, operator, member, node):
    add(operator, "node_offline")
    add(operator, "node_disk", hold_seconds=0)
    nodes.create_node("never connected", actor=SYSTEM)
    Node.objects.update(host={"total_disk_bytes": 100 * MIB, "available_disk_bytes": 5 * MIB})
    assert check() == [("fired", node.name)]
    clock.shift(50)
    assert check() == []
    clock.shift(60)
    assert check() == [("fired", node.name)]
    firing = operator.get("/core/v1/alerts?state=firing").json()["data"]
    assert [alert["kind"] for alert in firing] == ["node_offline", "node_disk"]
    assert set(Event.objects.values_list("project__name", flat=True)) == {"default"}
    assert member.get("/v1/alert-rules").json()["data"] == member.get("/v1/alerts").json()["data"] == []


def test_a_5xx_rate_needs_enough_requests(fleet, operator, project):
    add(operator, "error_rate", hold_seconds=0)
    for name, good, bad in [("failing", 18, 2), ("healthy", 99, 1), ("quiet", 0, 2)]:
        log = catalog.app_log(applications.create_app(project, name, actor=SYSTEM))
        ingest.append(log, [{"kind": "request", "status": code} for code in [200] * good + [503] * bad])
    assert check() == [("fired", "failing")]
    fleet.at(400)
    assert check() == [("resolved", "failing")]


def test_a_log_match_keeps_to_its_project_and_app_and_quotes_no_line(fleet, member, outsider, app, session):
    add(member, "log_match", "/v1/alert-rules", contains="panic", threshold=2)
    add(member, "log_match", "/v1/alert-rules", contains="panic", app="another")
    add(outsider, "log_match", "/v1/alert-rules", contains="panic")
    lines = [{"message": "PANIC: private"}, {"message": "fine"}, {"message": "panic", "ts": stamp(-400)}]
    for _ in range(2):
        assert check() == []
        for log in (catalog.app_log(app), catalog.command_log(session)):
            ingest.append(log, lines)
    assert check() == [("fired", "api"), ("fired", "builder")]
    assert b"private" not in member.get("/v1/events").content
    fleet.at(301)
    assert check() == [("resolved", "api"), ("resolved", "builder")]


def test_a_budget_counts_compute_and_tokens_and_starts_again_each_period(fleet, operator, member, node):
    add(member, "budget", "/v1/alert-rules", threshold=5, period="day")
    operator.put("/core/v1/prices/default", {"usd_per_hour": 360})
    report(member, "run", receipt(at=stamp(0), usage=usage(cost=3)))
    assert check() == []
    fleet.sample(30, sight(node))
    assert check() == [("fired", "acme")]
    assert Alert.objects.get().message == "Project acme has spent $6.00 today, over its budget of $5.00."
    fleet.at(86400)
    assert check() == [("resolved", "acme")]


@pytest.mark.parametrize("method", ["patch", "delete"])
def test_switching_a_rule_off_or_removing_it_resolves_its_alerts(fleet, operator, project, node, method):
    rule = add(operator, "oom_kill", name="Mine")
    sight(node, started=-9, oom_killed=True, oom_times=[T0])
    check()
    assert getattr(operator, method)(f"{RULES}/{rule['id']}", {"enabled": False}).status_code in (200, 204)
    assert check() == []
    assert Alert.objects.values_list("state", "rule_name").get() == ("resolved", "Mine")
    assert Event.objects.filter(type="alert.resolved").count() == 1


@pytest.mark.django_db(transaction=True)
def test_several_workers_announce_an_alert_once(fleet, operator, project, node):
    add(operator, "oom_kill")
    sight(node, started=-9, oom_killed=True, oom_times=[T0])
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as workers:
        for _ in range(4):
            workers.submit(in_thread(lambda: (together.wait(), evaluation.evaluate_all())))
    assert Event.objects.filter(type="alert.fired").count() == 1


def test_who_may_change_a_rule(operator, member, reader, outsider):
    shared, own = add(operator, "oom_kill"), add(member, "oom_kill", "/v1/alert-rules")
    assert len(reader.get("/v1/alert-rules").json()["data"]) == 2
    for client, rule, status in [
        (member, shared, 403),
        (reader, own, 403),
        (outsider, own, 404),
        (member, own, 200),
    ]:
        assert client.patch(f"/v1/alert-rules/{rule['id']}", {"threshold": 2}).status_code == status
    assert member.post("/v1/alert-rules", {"kind": "node_offline"}).json()["error"]["param"] == "kind"
    assert member.patch(f"/v1/alert-rules/{own['id']}", {"kind": "budget"}).status_code == 400
    assert operator.get(f"{RULES}/{own['id']}").json()["threshold"] == 2


@pytest.mark.parametrize(
    "body, param",
    [
        ({}, "kind"),
        ({"kind": "memory_high", "threshold": 90}, "threshold"),
        ({"kind": "memory_high", "contains": "x"}, "contains"),
        ({"kind": "memory_high", "hold": 5}, "hold"),
        ({"kind": "oom_kill", "threshold": 0.5}, "threshold"),
        ({"kind": "oom_kill", "window_seconds": None}, "window_seconds"),
        ({"kind": "log_match"}, "contains"),
        ({"kind": "budget"}, "threshold"),
        ({"kind": "budget", "threshold": "nan"}, "threshold"),
    ],
)
def test_a_bad_rule_names_its_fault(operator, body, param):
    response = operator.post(RULES, body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
