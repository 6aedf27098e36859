import csv
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnostics.usage import runs, totals
from diagnostics.usage.reports import ReceiptReport, RunReport, Usage
from tests.conftest import key_client
from tests.console.conftest import client_of
from tests.diagnostics.reports import receipt, report, summary, usage


def exact(client, **query):
    answer = client.get("/v1/usage", query)
    assert answer.status_code == 200, answer.json()
    return answer.json()


def test_the_empty_summary(member):
    total = usage(0, 0, cost=0) | {"queryCount": 0}
    assert summary(member) == {"total": total, "byModel": [], "byDate": [], "byAgent": []}


def test_the_summary_groups(member):
    report(member, "a", receipt(usage=usage(cost=0.5)), receipt("r2", "2026-10-02T00:00:00Z", model="m2"))
    report(member, "b", receipt(), agentId="tester")
    one, two = usage(cost=0) | {"queryCount": 1}, usage(20, 10, cost=0.5) | {"queryCount": 2}
    found = summary(member)
    assert found["byModel"] == [
        {"provider": "acme", "model": "m1"} | two,
        {"provider": "acme", "model": "m2"} | one,
    ]
    assert found["byDate"] == [{"date": "2026-10-01"} | two, {"date": "2026-10-02"} | one]
    assert found["byAgent"] == [{"agentId": "coder"} | two, {"agentId": "tester"} | one]
    assert summary(member, agentId="tester")["total"] == one
    assert summary(member, agentId="\0")["total"]["queryCount"] == 0


@pytest.mark.parametrize(
    "since, queries",
    [
        ("2026-10-01T10:00:00Z", 2),
        ("2026-10-01T10:00:00.001Z", 0),
        ("2026-10-01T19:00:00 08:00", 0),
        ("2026-10-02", 0),
        ("9999-12-31T23:59:59-12:00", 0),
        ("0001-01-01T00:00:00+14:00", 2),
        ("yesterday", 2),
        ("", 2),
    ],
)
def test_since_goes_by_the_runs_start_and_is_ignored_if_invalid(member, since, queries):
    report(member, "a", receipt(), receipt("r2", "2026-10-05T00:00:00Z"))
    assert summary(member, since=since)["total"]["queryCount"] == queries


@pytest.mark.parametrize(
    "zone, day",
    [("Asia/Shanghai", 1), ("pacific/auckland", 2), ("Mars/Olympus", 1), ("../UTC", 1), ("Asia", 1)],
)
def test_the_summary_names_a_utc_day_by_its_noon(member, zone, day):
    report(member, "a", receipt(at="2026-10-01T00:10:00Z"), receipt("r2", "2026-10-01T23:50:00Z"))
    days = summary(member, timezone=zone)["byDate"]
    assert [(row["date"], row["queryCount"]) for row in days] == [(f"2026-10-0{day}", 2)]


def test_the_summary_is_never_cached(member):
    before = summary(member)["total"]["queryCount"]
    report(member, "a", receipt())
    assert (before, summary(member)["total"]["queryCount"]) == (0, 1)


def test_totals_cover_more_than_a_thousand_runs(member):
    at = datetime(2026, 10, 1, 10, tzinfo=UTC)
    one = [ReceiptReport(id="r", at=at, provider="p", model="m", usage=Usage(input_tokens=1))]
    runs.record(
        member.key, [RunReport(id=str(n), agent_id="a", started_at=at, receipts=one) for n in range(1200)]
    )
    assert summary(member, agentId="a", since="2026-10-01T09:59:59Z")["total"]["inputTokens"] == 1200


def test_toronto_has_one_bucket_for_each_calendar_day(member):
    first = datetime(2024, 3, 9, 5, tzinfo=UTC)
    report(member, "a", *(receipt(f"r{n}", (first + timedelta(hours=n)).isoformat()) for n in range(-3, 99)))
    days = exact(member, timezone="America/Toronto", since="2024-03-09", until="2024-03-13")["byDate"]
    assert [(row["date"], row["queryCount"]) for row in days] == [
        ("2024-03-09", 24),
        ("2024-03-10", 23),
        ("2024-03-11", 24),
        ("2024-03-12", 24),
    ]


def test_an_estimate_is_apart_from_what_was_recorded(member):
    gpt = {"provider": "openai", "model": "gpt-4o-2024-08-06"}
    report(member, "a", receipt(**gpt, usage=usage(1_000_000, 100_000, read=1_000_000)), receipt("r2"))
    names = ("costUsd", "estimatedCostUsd", "estimatedQueryCount", "unpricedQueryCount")
    assert [[row[name] for name in names] for row in exact(member)["byModel"]] == [
        [None, 2.5 + 1 + 1.25, 1, 0],
        [None, None, 0, 1],
    ]
    assert summary(member)["total"]["costUsd"] == 0
    report(member, "a", receipt(**gpt, usage=usage(cost=0)))
    assert [exact(member)["total"][name] for name in names] == [0, None, 0, 1]


def test_only_an_admin_key_sees_other_users(member, reader, project, session, outsider):
    report(member, "a", receipt(), sessionId=str(session.id))
    report(key_client(project, user_id="sam"), "b", receipt(usage=usage(99)))
    found = exact(member)
    assert {row["userId"]: row["inputTokens"] for row in found["byUser"]} == {"owner": 10, "sam": 99}
    assert {row["sessionId"]: row["inputTokens"] for row in found["bySession"]} == {
        str(session.id): 10,
        None: 99,
    }
    assert exact(member, sessionId=session.id)["total"] == exact(reader)["total"] != found["total"]
    assert reader.get("/v1/usage?userId=sam").status_code == 403
    assert outsider.get("/v1/usage", {"sessionId": session.id}).status_code == 404
    assert exact(outsider)["byUser"] == []


@pytest.mark.parametrize(
    "query",
    [
        "since=soon",
        "timezone=Mars",
        "until=2026-01-01&since=2026-02-01",
        "agent=x",
        "sessionId=1",
        "model=a&model=b",
        "model=%00",
        "by=x",
    ],
)
def test_a_bad_filter_is_refused(member, query):
    answer = member.get(f"/v1/usage?{query}")
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, query.split("=")[0])


def test_csv_keeps_names_as_text(member):
    report(member, "a", receipt(usage=usage(cost=0.00000012)), agentId='=HYPERLINK("x"),1')
    answer = member.get("/v1/usage?by=agent", HTTP_ACCEPT="text/csv")
    assert answer["Content-Type"] == "text/csv; charset=utf-8"
    assert answer.content == member.get("/v1/usage?by=agent&format=csv").content
    (row,) = csv.DictReader(answer.content.decode().splitlines())
    assert (row["agentId"], row["costUsd"], row["estimatedCostUsd"]) == (
        '\'=HYPERLINK("x"),1',
        "0.00000012",
        "",
    )


MOMENTS = st.builds(
    lambda quarters, seconds: (
        datetime(2024, 3, 9, tzinfo=UTC) + timedelta(minutes=15 * quarters, seconds=seconds)
    ),
    st.sampled_from([0, 1, 20, 73, 95, 96, 97, 192, 300]),
    st.sampled_from([0, -1, 1, 450]),
)
REPORTS = st.lists(
    st.tuples(st.sampled_from("ab"), MOMENTS, st.sampled_from("xyz"), MOMENTS, st.integers(1, 99))
)


@settings(max_examples=40)
@given(REPORTS, MOMENTS, MOMENTS, st.sampled_from(["UTC", "Asia/Kathmandu", "America/Toronto", "Etc/GMT-13"]))
def test_rollups_agree_with_the_receipts_after_any_corrections(member, reports, since, until, zone):
    starts, receipts, zone = {}, {}, ZoneInfo(zone)
    with transaction.atomic():
        for run, started_at, id, at, count in reports:
            starts[run], receipts[run, id] = started_at, (at, count)
            sent = ReceiptReport(id=id, at=at, provider="p", model="m", usage=Usage(input_tokens=count))
            runs.record(member.key, [RunReport(id=run, agent_id="a", started_at=started_at, receipts=[sent])])
        bounds = {"project_id": member.key.project_id, "since": since, "until": until}
        by_start = totals.summary(totals.UsageFilter(clock="started_at", **bounds), UTC)
        by_time = totals.breakdown(totals.UsageFilter(**bounds), zone)
        midnights = [datetime(2024, 3, day, tzinfo=zone) for day in range(7, 15)]
        charted = totals.over_time(totals.UsageFilter(**bounds), midnights, "model")
        transaction.set_rollback(True)
    assert {(edge.date(),): sums for (edge, _), sums in charted.items()} == by_time.by_date
    started, days = 0, Counter()
    for (run, _), (at, count) in receipts.items():
        started += count * (since <= starts[run] < until)
        days[(at.astimezone(zone).date(),)] += count * (since <= at < until)
    assert by_start.total.input_tokens == started
    assert {day: sums.input_tokens for day, sums in by_time.by_date.items()} == +days
    assert by_time.total == totals.add(list(by_time.by_session.values()))
    assert by_time.total.input_tokens == days.total()


def test_the_console_lists_calls_by_their_own_status_or_their_receipts(member):
    now = datetime.now(UTC) - timedelta(minutes=1)
    calls = [{"id": "1", "toolName": "Inherits"}, {"id": "2", "toolName": "Fine", "status": "success"}]
    own = [{"id": "3", "toolName": "Fails", "status": "error", "timestamp": now + timedelta(seconds=1)}]
    report(member, "a", receipt(at=now, status="error", toolCalls=calls), receipt("r2", now, toolCalls=own))
    console = client_of(User.objects.get(username="admin"))
    listed = console.get("/usage/calls?status=error").context["calls"]
    assert [call.tool_name for call, _ in listed] == ["Fails", "Inherits"]
    page = console.get("/usage").context
    assert (page["total"].tokens, sum(page["charts"][0].series[0].values.values())) == (30, 30)
