"""Core's side of a shipment."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta

import msgspec
import pytest
from django.db import connection
from django.utils import timezone

from core import applications, nodes, sessions
from core.audit import SYSTEM
from core.errors import Unavailable
from core.models import Instance, Node, Plan
from logs import catalog, ingest
from telemetry.link import shipping
from telemetry.node.shipping import position
from telemetry.node.shipping.entries import Entry, Shipment, to_stamp
from telemetry.shipments import absence

SPOOL = uuid.uuid4()
NOW = time.time_ns()


@pytest.fixture
def remote(install):
    node, _ = nodes.create_node("remote", actor=SYSTEM)
    node.last_seen_at = timezone.now()
    node.save()
    return node


@pytest.fixture
def instance(app, remote):
    return Instance.objects.create(
        app=app, node=remote, provider_type="docker", native_id="c1", name="api-1", version="v2"
    )


def entry(offset, source="docker:c1"):
    line = json.dumps({"ts": to_stamp(NOW + offset), "message": f"line {offset}"})
    saved = position.encode(position.Position.at(NOW + offset))
    return Entry(source=source, offset=offset, lines=f"{line}\n".encode(), count=1, position=saved)


def ship(node, *entries):
    return shipping.ship(node, Shipment(SPOOL, list(entries)))


def read(client, path="/v1/apps/api/logs"):
    lines = map(json.loads, b"".join(client.get(path)).splitlines())
    return [line for line in lines if not line.get("event", "").startswith(("instance.", "version."))]


def test_a_shipment_sent_again_is_stored_once(member, remote, instance):
    ship(remote, entry(1), entry(2))
    ship(remote, entry(1), entry(2), entry(3))
    found = [(line["message"], line["instance"], line["version"]) for line in read(member)]
    assert found == [(f"line {number}", "api-1", "v2") for number in (1, 2, 3)]


def test_a_refused_shipment_can_be_sent_again(member, remote, instance, settings):
    allowed, settings.MIN_FREE_DISK_BYTES = settings.MIN_FREE_DISK_BYTES, 2**62
    with pytest.raises(Unavailable):
        ship(remote, entry(1))
    settings.MIN_FREE_DISK_BYTES = allowed
    ship(remote, entry(1))
    assert [line["message"] for line in read(member)] == ["line 1"]


def test_a_node_writes_only_to_its_own_computes_logs(member, app, instance):
    other, _ = nodes.create_node("other", actor=SYSTEM)
    assert ship(other, entry(1), entry(2, f"app:{app.id}")) == [f"app:{app.id}", "docker:c1"]
    assert read(member) == []


def test_a_limited_node_ships_its_own_containers_wherever_they_landed(member, remote, instance):
    remote.limited = True
    assert ship(remote, entry(1)) == []
    assert [line["message"] for line in read(member)] == ["line 1"]


def test_requests_that_found_no_instance_need_a_node_that_serves_the_app(member, app, node, remote):
    source = f"app:{app.id}"
    assert (ship(node, entry(1, source)), ship(remote, entry(2, source))) == ([], [source])
    app.lifecycle = {"idle_seconds": 60}
    app.save()
    assert ship(remote, entry(3, source)) == []
    remote.limited = True
    assert ship(remote, entry(4, source)) == [source]
    assert [line["message"] for line in read(member)] == ["line 1", "line 3"]


def test_a_sessions_output_is_its_main_commands(member, app, session, remote):
    sessions.register_allocation(
        session, provider_type="docker", native_id="c1", state="running", node=remote
    )
    ship(remote, entry(1), Entry(source="docker:c1", offset=2, problem="It cannot be read."))
    output = read(member, f"/v1/sandboxes/{session.id}/exec/exe-start/output")
    assert ([line["message"] for line in output], read(member, "/v1/logs")) == (["line 1"], [])
    assert session.allocations.get().log_problem == "It cannot be read."


def test_a_gap_stands_in_the_lost_lines_place(member, remote, instance):
    gap = Entry(source="docker:c1", offset=8, gap="buffer_full", count=7, since=NOW + 2, until=NOW + 8)
    ship(remote, entry(1), gap, entry(9))
    before, found, after = read(member)
    assert (before["message"], after["message"]) == ("line 1", "line 9")
    expected = {"event": "logs.gap", "lines": 7, "since": to_stamp(NOW + 2), "until": to_stamp(NOW + 8)}
    assert found.items() >= (expected | {"reason": "buffer_full", "instance": "api-1"}).items()


def test_a_removed_machine_leaves_a_gap_from_its_last_line(operator, member, remote, instance):
    ship(remote, entry(1))
    assert operator.delete(f"/core/v1/sandbox/nodes/{remote.id}").status_code < 300
    gap = read(member)[-1]
    assert (gap["reason"], gap["since"], gap["lines"]) == ("node_removed", to_stamp(NOW + 1), None)


def test_a_machine_that_stays_away_leaves_one_gap(member, remote, instance):
    absence.note_long_absences()
    assert read(member) == []
    remote.last_seen_at -= timedelta(minutes=11)
    remote.save()
    absence.note_long_absences()
    absence.note_long_absences()
    nodes.remove_node(remote, actor=SYSTEM)
    assert [line["reason"] for line in read(member)] == ["node_offline"]


def test_a_node_that_lost_its_state_is_told_its_positions(remote, instance):
    ship(remote, entry(1), entry(2))
    assert shipping.recall(remote, uuid.uuid4()) == {"docker:c1": entry(2).position}
    assert shipping.recall(remote, SPOOL) == {}


def test_logs_state_changes_when_the_machine_learns(member, app, remote, instance):
    def state():
        [found] = member.get("/v1/apps/api").json()["logs_state"]
        return found["for_good"], found.get("reason"), found["since"][:19]

    assert shipping.settings(remote, 0) == shipping.settings(remote, 30) == []
    member.patch("/v1/apps/api", {"logs": {"keep": False, "output": False}})
    assert state() == (True, None, "1970-01-01T00:00:00")
    assert shipping.settings(remote, 60) == [app.id]
    assert state() == (False, "setting", "1970-01-01T00:01:00")


def test_the_local_node_answers_for_an_app_whose_lines_are_posted(member, app, remote):
    def state():
        shipping.settings(remote, 0)
        return [entry["reason"] for entry in member.get("/v1/apps/api").json()["logs_state"]]

    member.patch("/v1/apps/api", {"logs": {"keep": False}})
    ingest.append(catalog.app_log(app), [{"message": "posted"}])
    assert state() == []
    remote.is_local = True
    assert state() == ["setting"]
    member.patch("/v1/apps/api", {"logs": {"keep": True}})
    assert state() == [None]


@pytest.fixture
def far(app):
    """A second machine with an instance of the app."""
    node, _ = nodes.create_node("far", actor=SYSTEM)
    Instance.objects.create(app=app, node=node, provider_type="docker", native_id="c1", name="api-2")
    return node


def test_the_lines_of_two_machines_are_one_log_in_time_order(member, remote, instance, far):
    ship(remote, entry(1), entry(3))
    ship(far, entry(2), entry(4))
    found = [(line["message"][-1], line["instance"]) for line in read(member)]
    assert found == [("1", "api-1"), ("2", "api-2"), ("3", "api-1"), ("4", "api-2")]


def test_logs_state_has_each_machines_own_last_report(member, remote, instance, far):
    def state():
        entries = member.get("/v1/apps/api").json()["logs_state"]
        return {entry["node_id"]: (entry["for_good"], entry["reason"]) for entry in entries}

    shipping.settings(far, 0)
    Plan.objects.update(log_included_gb_months=0)
    shipping.settings(remote, 0)
    assert state() == {str(far.id): (True, None), str(remote.id): (False, "over_plan")}
    nodes.remove_node(far, actor=SYSTEM)
    assert list(state()) == [str(remote.id)]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("removed", ["app", "node"])
def test_a_removal_amid_a_shipment_does_not_deadlock(app, remote, instance, monkeypatch, removed):
    def remove():
        try:
            if removed == "app":
                applications.delete_app(app, actor=SYSTEM)
            else:
                nodes.remove_node(Node.objects.get(id=remote.id), actor=SYSTEM)
        finally:
            connection.close()

    def slowly(*arguments, **options):
        monkeypatch.undo()
        removals.append(pool.submit(remove))
        wait(removals, timeout=1)
        return ingest.append_many(*arguments, **options)

    ship(remote, entry(1))
    monkeypatch.setattr(ingest, "append_many", slowly)
    removals = []
    with ThreadPoolExecutor(1) as pool:
        assert ship(remote, msgspec.structs.replace(entry(2), problem="")) == []
    assert [removal.exception() for removal in removals] == [None]
