"""`GET /v1/apps/{app}/metrics`, from request lines that a proxy posts."""

import json
import math
import random
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import applications
from core.audit import SYSTEM
from logs import catalog, ingest
from telemetry.metrics import counting, series, store
from telemetry.metrics.figures import Figures
from telemetry.metrics.models import Fresh, Noted, Tally
from telemetry.metrics.receivers import add_up_instances
from telemetry.node.gateway.table import Peak
from telemetry.routing.calls import take_peaks

# On a whole hour.
NOON = datetime(2027, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def half_past(time_machine):
    time_machine.move_to(NOON + 1830, tick=False)


def stamp(seconds):
    return datetime.fromtimestamp(NOON + seconds, UTC).isoformat().replace("+00:00", "Z")


def line(seconds, status=200, duration_ms=10, **more):
    return {"kind": "request", "ts": stamp(seconds), "status": status, "duration_ms": duration_ms, **more}


def post(client, lines, app="api"):
    body = "\n".join(map(json.dumps, lines))
    assert client.post(f"/v1/apps/{app}/logs", body, content_type="application/x-ndjson").status_code == 200


def points(client, **query):
    return {point["start"]: point for point in client.get("/v1/apps/api/metrics", query).json()["points"]}


def exact(durations, percent):
    return sorted(durations)[math.ceil(len(durations) * percent / 100) - 1]


def test_a_minute_has_every_figure(app, member):
    woke = line(61, 200, 900, wake={"from": "stopped", "ms": 850})
    post(member, [woke, line(62, 404), line(119.9, 503), line(120), {"message": "output", "ts": stamp(61)}])
    answer = member.get("/v1/apps/api/metrics", {"from": stamp(60), "to": stamp(120)}).json()
    assert answer == {
        "by": "minute",
        "points": [
            {
                "start": stamp(60),
                "requests": {"1xx": 0, "2xx": 1, "3xx": 0, "4xx": 1, "5xx": 1},
                "p50_ms": pytest.approx(10, rel=0.02),
                "p99_ms": pytest.approx(900, rel=0.02),
                "instances_running": 0,
                "instances_stopped": 0,
                "in_flight": 1,
                "wakes": 1,
                "instances_made": 0,
                "cpu_cores": None,
                "memory_bytes": None,
            }
        ],
    }


def test_every_request_counts_whatever_share_of_lines_is_kept(app, member):
    applications.update_app(app, {"request_sample_rate": 0.0}, actor=SYSTEM)
    post(member, [line(5)] * 100)
    assert points(member)[stamp(0)]["requests"]["2xx"] == 100


def test_percentiles_merge_across_batches_folds_and_hours(app, member):
    chance, durations = random.Random(6), []
    for batch in range(6):
        more = [chance.lognormvariate(batch, 1.5) for _ in range(400)]
        post(member, [line(chance.uniform(0, 1800), duration_ms=duration) for duration in more])
        durations += more
        before = points(member), points(member, by="hour")
        if batch % 2:
            store.fold()
            assert (points(member), points(member, by="hour")) == before
    hour = points(member, by="hour")[stamp(0)]
    assert (
        hour["requests"]["2xx"] == sum(point["requests"]["2xx"] for point in points(member).values()) == 2400
    )
    assert hour["p50_ms"] == pytest.approx(exact(durations, 50), rel=0.02)
    assert hour["p99_ms"] == pytest.approx(exact(durations, 99), rel=0.02)
    assert Tally.objects.count() == 30 + 1


@given(st.lists(st.lists(st.just(0.0) | st.floats(0.001, 1e8), min_size=1), min_size=1), st.integers(1, 100))
def test_any_percentile_is_within_two_percent(batches, percent):
    total = Figures()
    for durations in batches:
        noted = np.zeros(len(durations), counting.REQUEST)
        noted["ts"], noted["status"], noted["duration_ms"] = time.time_ns(), 200, durations
        [figures] = counting.count_requests([(["0" * 32], noted.tobytes())]).values()
        total.add(figures)
    every = [duration for durations in batches for duration in durations]
    assert total.percentile_ms(percent) == pytest.approx(exact(every, percent), rel=0.02)


def test_lines_that_lack_a_status_or_a_duration(app, member):
    post(member, [{"kind": "request", "ts": stamp(1)}, line(1, 101, 3_600_000), line(1, 200, None)])
    point = points(member)[stamp(0)]
    assert point["requests"] == {"1xx": 1, "2xx": 1, "3xx": 0, "4xx": 0, "5xx": 0, "other": 1}
    assert point["p99_ms"] is None


def test_only_a_real_wake_counts(app, member):
    post(member, [line(1, path='/"wake":', attributes={"wake": 1}), line(1, wake=None)])
    assert points(member)[stamp(0)]["wakes"] == 0


def test_minutes_last_a_day_and_hours_thirty(app, member, time_machine):
    post(member, [line(0), line(-3 * 86400 + 90), line(-31 * 86400)])
    assert (len(points(member)), len(points(member, by="hour"))) == (1440, 720)
    assert member.get("/v1/apps/api/metrics?from=7d").json()["by"] == "hour"
    assert member.get("/v1/apps/api/metrics?from=24h").json()["by"] == "minute"
    busy = [start for start, point in points(member, by="HOUR").items() if point["requests"]["2xx"]]
    assert busy == [stamp(-3 * 86400), stamp(0)]

    for days, widths in [(2, [3600, 3600]), (29, [])]:
        time_machine.shift(days * 86400)
        store.fold()
        store.expire()
        assert list(Tally.objects.values_list("width", flat=True)) == widths


def test_in_flight_is_the_most_at_once(app, member, node):
    post(member, [line(10, duration_ms=5000), line(8, duration_ms=1000), line(5, duration_ms=1000)])
    for peak in (7, 3):
        take_peaks(node, [Peak(app.id, int(NOON + 60), peak)])
    assert [points(member)[stamp(at)]["in_flight"] for at in (0, 60, 120)] == [2, 7, 0]
    assert points(member, by="hour")[stamp(0)]["in_flight"] == 7


def test_instances_are_counted_as_they_were(app, member, time_machine):
    first, second = (applications.register_instance(app, address="127.0.0.1:9", actor=SYSTEM) for _ in "12")
    for instance, state in [(first, "paused"), (first, "stopped"), (second, "removed")]:
        time_machine.shift(60)
        applications.set_instance_state(instance, state)
    store.fold()
    found = points(member, **{"from": stamp(1740)}).values()
    counts = [(point["instances_running"], point["instances_stopped"]) for point in found]
    assert counts == [(0, 0), (2, 0), (1, 1), (1, 1), (0, 1)]
    assert points(member, to=stamp(1860))[stamp(1800)]["instances_running"] == 2


def test_cpu_and_memory_are_means_of_the_instances_sum(app, member):
    for sweep in ([(0.5, 100), (1.0, 300)], [(0.5, 200), (None, None)], [(None, None)]):
        steps = [
            SimpleNamespace(
                owner=SimpleNamespace(app_id=app.id),
                figures=SimpleNamespace(cpu_cores=cpu, memory_bytes=memory),
            )
            for cpu, memory in sweep
        ]
        add_up_instances(at=datetime.now(UTC), instances=steps)
    point = points(member)[stamp(1800)]
    assert (point["cpu_cores"], point["memory_bytes"]) == (1.0, 300)


@pytest.mark.parametrize(
    "query, param", [("by=day", "by"), ("from=soon", "from"), ("to=%00", "to"), ("from=1h&to=2h", "from")]
)
def test_a_bad_query_names_its_parameter(app, member, query, param):
    response = member.get(f"/v1/apps/api/metrics?{query}")
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_metrics_stay_with_their_app(app, member, reader, outsider):
    member.post("/v1/apps", {"name": "other"})
    post(member, [line(1)], app="other")
    assert points(reader)[stamp(0)]["requests"]["2xx"] == 0
    assert outsider.get("/v1/apps/api/metrics").status_code == 404
    store.fold()
    post(member, [line(2)], app="other")
    assert member.delete("/v1/apps/other").status_code < 300
    assert series.totals(datetime.fromtimestamp(NOON, UTC)) == {}
    store.fold()
    assert (Tally.objects.count(), Fresh.objects.count(), Noted.objects.count()) == (0, 0, 0)


def test_one_shipment_counts_for_each_of_its_apps(app, project):
    other = applications.create_app(project, "other", actor=SYSTEM)
    overlapping = [line(59, 500, 30_000), line(50, 500, 1000), line(61, 500, 5000)]
    ingest.append_many(
        [(catalog.app_log(app), [line(58, 200, 30_000)]), (catalog.app_log(other), overlapping)]
    )
    totals = series.totals(datetime.fromtimestamp(NOON, UTC))
    found = {id: (total.requests, total.in_flight, total.duration_sum_ms) for id, total in totals.items()}
    assert found == {app.id: ({"2xx": 1}, 1, 30_000), other.id: ({"5xx": 3}, 2, 36_000)}


@pytest.mark.django_db(transaction=True)
def test_a_read_folds_a_backlog_that_no_worker_has(app, member, monkeypatch):
    post(member, [line(10, duration_ms=5000)] * 3)
    post(member, [line(10, duration_ms=5000)] * 2)
    before = points(member)
    assert (before[stamp(0)]["in_flight"], Noted.objects.count()) == (3, 2)
    monkeypatch.setattr(store, "COUNT_BYTES", 10)
    assert (points(member), Noted.objects.count()) == (before, 0)
