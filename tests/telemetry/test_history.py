import logging

import pytest
from django.db import connection

from core import sessions
from core.models import Session
from telemetry import charts, history, sampler, samples, views
from telemetry.models import RecentSample, SampleBlock
from telemetry.samples import Sample
from tests.telemetry import strict
from tests.telemetry.rig import MIB, T0, history_of, path_of

DAY = 86400


def ratios(operator, session, **range):
    [series] = history_of(operator, session, **range)["series"]
    return [point["cpu"] and point["cpu"]["utilization_ratio"] for point in series["points"]]


@pytest.mark.parametrize(
    "seconds, points, interval, width",
    [(3600, 120, 30, 30), (86400, 120, 30, 720), (3601, 120, 1, 31), (60, 1000, 1, 30), (60, 2, 45, 45)],
)
def test_bucket_width(settings, seconds, points, interval, width):
    settings.SAMPLE_INTERVAL = interval
    assert history.bucket_width(seconds, points) == width


def test_a_first_sample_a_restart_and_a_falling_counter_give_null_never_a_spike(fleet, operator, session):
    allocation = fleet.allocate(session)
    readings = [(0, 500), (0, 530), (50, 9000), (50, 9015), (50, 3), (50, 9)]
    for index, (started, used) in enumerate(readings):
        fleet.sample(30 * index, allocation, started=started, cpu_seconds=used)
    assert ratios(operator, session) == [None, 0.5, None, 0.25, None, 0.1]
    [series] = history_of(operator, session)["series"]
    assert series["started_at"] == {"seconds": T0, "nanoseconds": 0}
    assert series["points"][0]["cpu"]["capacity_cores"] == 2


def test_a_read_names_its_sources_and_asks_no_provider(fleet, operator, session):
    allocation = fleet.allocate(session)
    fleet.sample(10, allocation, started=0.25)
    fleet.at(20)
    query = {"start": T0 + 20 - DAY, "end": T0 + 20}
    body = strict.history(operator.get(path_of(session, "runtime-history"), query))
    assert (body["session_id"], body["requested_range"]) == (str(session.id), query)
    assert (body["generated_at"], body["resolution_seconds"]) == (T0 + 20, DAY // 120)
    [series] = body["series"]
    assert series == {
        "environment_id": str(session.environment_id),
        "allocation_id": str(allocation.id),
        "provider_type": "docker",
        "started_at": {"seconds": T0, "nanoseconds": 250_000_000},
        "points": series["points"],
    }
    assert (len(fleet.reads), RecentSample.objects.count()) == (1, 1)


def test_a_pause_keeps_the_series_and_a_new_allocation_keeps_the_tokens(fleet, operator, session):
    Session.objects.update(input_tokens=7, output_tokens=1)
    first = fleet.allocate(session)
    fleet.sample(0, first)
    sessions.set_allocation_state(first, "suspended")
    fleet.results.clear()
    fleet.sample(30)
    sessions.set_allocation_state(first, "running")
    fleet.sample(60, first, started=50)
    sessions.set_allocation_state(first, "released")
    fleet.sample(90, fleet.allocate(session), started=80)
    body = history_of(operator, session)
    assert [[p["observed_count"] for p in series["points"]] for series in body["series"]] == [[1, 0, 1], [1]]
    assert [point["input_tokens"] for point in body["token_usage"]] == [7] * 4


def test_an_interval_counts_in_the_bucket_where_it_ends_even_if_it_began_before_the_range(
    fleet, operator, session
):
    allocation = fleet.allocate(session)
    fleet.sample(0, allocation, cpu_seconds=0)
    fleet.sample(30, allocation, cpu_seconds=15)
    assert ratios(operator, session, start=30) == [0.25]


def test_elapsed_time_goes_by_the_providers_clock(fleet, operator, session):
    allocation = fleet.allocate(session)
    fleet.sample(0, allocation, cpu_seconds=0)
    fleet.sample(30, allocation, cpu_seconds=20, age=10)
    assert ratios(operator, session) == [None, 0.5]


def test_a_provider_that_repeats_one_sample_time_leaves_a_gap(fleet, operator, session):
    allocation = fleet.allocate(session)
    fleet.sample(0, allocation, cpu_seconds=1)
    for second in (30, 60):
        fleet.sample(second)
    fleet.sample(90, allocation, cpu_seconds=50)

    [series] = history_of(operator, session)["series"]
    assert [point["unavailable_count"] for point in series["points"]] == [0, 1, 1, 0]
    assert ratios(operator, session) == [None] * 4
    drawn = charts.session_chart(session, T0, T0 + 91).points
    assert [point.memory_bytes for point in drawn] == [100 * MIB, None, None, 100 * MIB]


def test_a_provider_that_renews_less_often_than_the_sampler_keeps_its_baseline(
    fleet, operator, session, settings
):
    settings.SAMPLE_INTERVAL = 1
    allocation = fleet.allocate(session)
    fleet.sample(0, allocation, cpu_seconds=0)
    fleet.sample(1)
    fleet.sample(2, allocation, cpu_seconds=1)
    assert ratios(operator, session) == [0.25]


def test_samples_with_no_allocation_count_in_coverage_alone(fleet, operator, session):
    fleet.sample(0)
    allocation = fleet.allocate(session, "creating")
    fleet.sample(30)
    assert history_of(operator, session)["series"] == []
    sessions.set_allocation_state(allocation, "running")
    fleet.sample(60, allocation, started=45)

    body = history_of(operator, session)
    assert [bucket["unavailable_count"] for bucket in body["coverage"]["buckets"]] == [1, 1, 0]
    assert [point["start"] - T0 for point in body["series"][0]["points"]] == [60]
    assert body["coverage"]["expected_sample_count"] == 3


def test_tokens_are_the_last_totals_sampled_in_each_bucket(fleet, operator, session):
    fleet.sample(0)
    for second, total in [(60, 10), (90, 25), (120, 40)]:
        Session.objects.update(input_tokens=total, output_tokens=total // 5)
        fleet.sample(second)
    fleet.at(180)
    usage = history_of(operator, session, end=180, max_points=3)["token_usage"]
    assert [(p["sampled_at"] - T0, p["input_tokens"], p["output_tokens"]) for p in usage] == [
        (90, 25, 5),
        (120, 40, 8),
    ]


def test_expired_samples_are_hidden_before_they_are_deleted(fleet, operator, session):
    allocation = fleet.allocate(session)
    for second in (0, 30, 60):
        fleet.sample(second, allocation)
    fleet.at(7 * DAY + 10)
    sampler.announce()
    coverage = history_of(operator, session, end=100)["coverage"]
    assert (coverage["retained_start"], coverage["sample_count"]) == (T0 + 10, 2)
    assert coverage["expected_sample_count"] == 3
    gone = history_of(operator, session, start=-100, end=5)["coverage"]
    assert (gone["retained_start"], gone["sample_count"], gone["expected_sample_count"]) == (T0 + 5, 0, 0)


def test_the_chart_keeps_the_spike_that_a_buckets_last_value_hides(fleet, operator, session):
    allocation = fleet.allocate(session)
    for second, used, peak in [(0, 0, None), (30, 60, 900 * MIB), (60, 60, 100 * MIB)]:
        fleet.sample(second, allocation, cpu_seconds=used, peak_memory_bytes=peak)
    [point] = charts.session_chart(session, T0, T0 + 90, max_points=1).points
    assert (point.memory_bytes, point.peak_memory_bytes) == (100 * MIB, 900 * MIB)
    assert (point.cpu_cores, point.peak_cpu_cores) == (1, 2)
    assert session.figures.peak_memory_bytes == 900 * MIB


@pytest.mark.parametrize(
    "query, code",
    [
        ("start=1&end=2&range=1h", "unsupported_parameter"),
        ("start=1&end=2&allocation_id=x", "unsupported_parameter"),
        ("start=1&start=1&end=2", "unsupported_parameter"),
        ("start=1&end=2&max_points=5&max_points=5", "unsupported_parameter"),
        *[
            (query, "invalid_request")
            for query in [
                "", "start=1", "end=2", "start=-1&end=2", "start=2&end=2", "start=3&end=2", "start=1.5&end=2",
                "start=0&end=86401", f"start={T0}&end={T0 + 2}", "start=1&end=" + "9" * 5000,
                "start=1&end=2&max_points=1", "start=1&end=2&max_points=1001", "start=1&end=2&max_points=",
            ]
        ],
    ],
)  # fmt: skip
def test_bad_queries(clock, operator, session, query, code):
    assert strict.refusal(operator.get(path_of(session, f"runtime-history?{query}"))) == (400, code)


def test_the_widest_queries_are_taken(fleet, operator, session):
    sampler.announce()
    assert history_of(operator, session, 1 - DAY, 1, 1000)["resolution_seconds"] == 87
    assert history_of(operator, session, -T0, 1 - T0, 2)["coverage"]["retained_start"] == 1


def ask(operator, session, points=120):
    query = {"start": T0 - DAY, "end": T0, "max_points": points}
    return operator.get(path_of(session, "runtime-history"), query)


@pytest.mark.parametrize("mode", ["none", "self_hosted"])
def test_only_hosted_sessions_have_history(clock, operator, project, mode):
    response = ask(operator, sessions.create_session(project, mode=mode))
    assert strict.refusal(response) == (409, "runtime_history_unsupported")


def test_a_malformed_identity_is_an_internal_error(clock, operator, session):
    Session.objects.update(environment_id=None)
    assert strict.refusal(ask(operator, session)) == (500, "internal_error")


def test_history_is_unavailable_while_no_sampler_runs(fleet, operator, session):
    assert strict.refusal(ask(operator, session)) == (503, "runtime_history_unavailable")
    fleet.sample(0)
    assert ask(operator, session).status_code == 200
    fleet.at(300)
    assert strict.refusal(ask(operator, session)) == (503, "runtime_history_unavailable")


def test_a_read_over_its_budget(clock, operator, session, monkeypatch):
    sampler.announce()
    monkeypatch.setattr(views, "HISTORY_SECONDS", 0.05)
    monkeypatch.setattr(samples, "read", lambda *_: connection.cursor().execute("SELECT pg_sleep(30)"))
    assert strict.refusal(ask(operator, session)) == (503, "runtime_history_unavailable")


@pytest.mark.parametrize(
    "allocations, each, status", [(64, 1, 200), (65, 1, 503), (9, 993, 200), (10, 993, 503)]
)
def test_a_response_is_bounded(fleet, operator, session, allocations, each, status):
    sampler.announce()
    run = [Sample((T0 - DAY + 87 * index) * 1000, started_ns=0) for index in range(each)]
    for _ in range(allocations):
        samples.block_of(session.id, fleet.allocate(session, "released").id, run).save()
    assert ask(operator, session, 1000).status_code == status


@pytest.mark.parametrize("fault", ["table", "block", "version"])
def test_a_storage_error_is_neither_returned_nor_logged(fleet, operator, session, caplog, fault):
    sampler.announce()
    samples.block_of(session.id, None, [Sample((T0 - 1) * 1000)]).save()
    if fault == "table":
        connection.cursor().execute("ALTER TABLE telemetry_sampleblock RENAME TO elsewhere")
    else:
        SampleBlock.objects.update(**{"data": b"sampleblock"} if fault == "block" else {"version": 2})
    with caplog.at_level(logging.DEBUG):
        response = ask(operator, session)
    assert strict.refusal(response) == (503, "runtime_history_unavailable")
    assert "sampleblock" not in response.content.decode() + caplog.text
