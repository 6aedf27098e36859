import time
import uuid

import pytest

from core import nodes
from core.audit import SYSTEM
from telemetry import hosts
from telemetry.link import presence
from telemetry.models import HostMinute
from telemetry.node.protocol import Heartbeat, Host
from tests.telemetry import strict

NODES = "/core/v1/sandbox/nodes"


def beat(node, cpu=None, total=None, available=None, disk=None):
    host = Host(
        cpu_utilization=cpu,
        total_memory_bytes=total,
        available_memory_bytes=available,
        available_disk_bytes=disk,
    )
    presence.record_heartbeat(node, Heartbeat(sent_at=time.time(), host=host))


def extremes(body):
    return [tuple(point[name] for name in hosts.EXTREMES) for point in body["history"]["points"]]


@pytest.mark.parametrize("query, width, count", [("", 60, 60), ("range=6h", 300, 72), ("range=24h", 900, 96)])
def test_a_node_that_never_reported_has_every_bucket_and_only_nulls(operator, node, query, width, count):
    body = strict.node_detail(operator.get(f"{NODES}/{node.id}?{query}"))
    assert set(body["host"].values()) == {None}
    assert body["history"]["resolution_seconds"] == width
    assert extremes(body) == [(None, None, None)] * count
    del body["host"], body["history"]
    assert operator.get(NODES).json()["data"] == [body]


def test_buckets_hold_extremes_leave_gaps_and_omit_the_one_in_progress(clock, operator, node):
    beat(node, None, 100, 90, 50)
    clock.shift(10)
    beat(node, 0.4, 1000, 700, 70)
    clock.shift(10)
    beat(node, 0.1, 1000, None, None)
    clock.shift(100)
    beat(node, 0.9, 1000, 900, 20)
    clock.shift(60)
    beat(node, 1.0, 1000, 0, 0)

    body = strict.node_detail(operator.get(f"{NODES}/{node.id}"))
    assert extremes(body)[-4:] == [(None,) * 3, (0.4, 300, 50), (None,) * 3, (0.9, 100, 20)]
    clock.shift(600)
    later = strict.node_detail(operator.get(f"{NODES}/{node.id}?range=6h"))
    assert extremes(later)[-2:] == [(1.0, 1000, 0), (None,) * 3]
    assert (later["online"], later["host"]) == (False, body["host"])
    assert later["host"]["observed_at"] == "2027-01-15T08:03:00Z"

    clock.shift(7 * 86400 - 630)
    hosts.expire()
    assert HostMinute.objects.count() == 1


def test_a_node_is_online_while_its_heartbeat_is_under_45_seconds_old(fleet, operator, node):
    node.refresh_from_db()
    beat(node, 0.35, 1000, 700, 50)
    states = []
    for seconds in (44, 2):
        fleet.clock.shift(seconds)
        body = strict.node_detail(operator.get(f"{NODES}/{node.id}"))
        states.append((body["online"], body["rollout"]["state"]))
        assert list(body["host"].values()) == [None, 0.35, 1000, 700, 50, "2027-01-15T08:00:00Z"]
    assert states == [(True, "ready"), (False, "unknown")]


@pytest.mark.parametrize("tail", ["{}?range=2h", "{}?range=", "{}?range=1h&range=1h", "{}?x=1", "nonsense"])
def test_bad_requests(operator, node, tail):
    assert strict.refusal(operator.get(f"{NODES}/{tail.format(node.id)}")) == (400, "invalid_request")


def test_an_unknown_or_removed_node_is_not_found(operator):
    removed, _ = nodes.create_node("old", actor=SYSTEM)
    assert operator.delete(f"{NODES}/{removed.id}").status_code == 204
    for id in (removed.id, uuid.uuid4()):
        assert strict.refusal(operator.get(f"{NODES}/{id}")) == (404, "not_found_error")
