"""Every line is sent, not sent for a reason, or pending."""

from decimal import Decimal

import pytest
from django.utils import timezone

from core import applications, billing
from core.audit import SYSTEM
from core.models import Account, Plan
from destinations import backlog, delivery, transport
from destinations.models import Feed
from logs import retention
from telemetry.traces.records import SpanRecord
from telemetry.traces.store import store_spans
from tests.destinations.conftest import events, export, export_for, notices, status, write


def test_a_receiver_down_for_five_minutes_loses_nothing(create, member, app, collector, second, clock):
    create()
    create("healthy", to=second)
    collector.answer = lambda call: 503
    for minute in range(5):
        write(app, f"minute {minute}")
        export()
        assert len(second.messages) == status(member)["pending"] == minute + 1
        clock.shift(60)
    assert status(member)["state"] == "failing"
    assert 300 <= status(member)["lag_seconds"] < 360
    collector.answer = lambda call: 200
    export()
    assert collector.messages == second.messages
    assert status(member)["today"] == status(member, "healthy")["today"]
    assert events(member) == ["destination.failing", "destination.recovered"]
    assert (status(member)["state"], status(member)["lag_seconds"]) == ("ok", 0)
    clock.shift(3600)
    assert (status(member)["state"], backlog.due_feeds()) == ("idle", [])


def test_lines_given_up_leave_a_notice_for_that_destination_and_can_be_replayed(
    create, member, app, collector, second, clock
):
    create(kinds=["output"])
    create("healthy", to=second)
    write(app, "delivered")
    export()
    collector.answer = lambda call: None
    clock.shift(1)
    write(app, "lost 1", "lost 2")
    export_for(clock, 300)
    write(app, "fresh")
    export_for(clock, 360)
    collector.answer = lambda call: 200
    clock.shift(20)
    export()
    [notice] = notices(member)
    assert (notice["reason"], notice["lines"], notice["destination"]) == ("destination_down", 2, "sink")
    assert collector.messages == ["delivered", "fresh", notice["message"]]
    assert second.messages == ["delivered", "lost 1", "lost 2", "fresh"]
    assert status(member)["today"]["not_sent"] == {"destination_down": 2}

    assert member.post("/v1/destinations/sink/replay", status(member)["replayable"]).status_code == 201
    export()
    assert collector.messages[3:] == ["lost 1", "lost 2"]
    [replay] = status(member)["replays"]
    assert (replay["state"], replay["sent"], status(member)["replayable"]) == ("done", 2, None)


def test_notices_do_not_breed_during_a_long_outage(create, member, app, collector, clock):
    create()
    collector.answer = lambda call: 503
    write(app, "lost")
    export_for(clock, 2400, step=240)
    assert (len(notices(member)), status(member)["pending"]) == (1, 0)


def test_exporter_down(create, member, app, collector, clock):
    create()
    write(app, "lost")
    clock.shift(601)
    export()
    assert status(member)["today"]["not_sent"] == {"exporter_down": 1}
    assert "lost" not in collector.messages


def test_destination_slow(create, member, app, collector, clock, monkeypatch):
    create()
    clock.shift(3600)
    monkeypatch.setattr(delivery, "TURN_SECONDS", 0)
    Feed.objects.update(max_bytes=2000)
    collector.answer = lambda call: clock.shift(9) or 200
    write(app, *["word " * 300] * 80)
    export()
    today = status(member)["today"]
    assert list(today["not_sent"]) == ["destination_slow"]
    assert today["sent"]["logs"] + today["not_sent"]["destination_slow"] == 80 + len(notices(member))


def test_egress_is_metered_and_stops(create, member, project, app, collector, clock):
    create()
    write(app, "paid for")
    export()
    used = billing.used_in_month(project.account, "egress", timezone.now().date())
    assert used * 10**9 == sum(len(call.raw) for call in collector.calls)
    Account.objects.filter(id=project.account_id).update(plan="paid")
    billing.meter(project.account, "egress", Decimal(100))
    write(app, "lost")
    export_for(clock, 720, step=240)
    assert (status(member)["state"], status(member)["today"]["not_sent"]) == (
        "stopped",
        {"egress_stopped": 1},
    )
    assert member.post("/v1/destinations/sink/test").json()["error"]["code"] == "egress_stopped"
    assert collector.messages == ["paid for"]
    Account.objects.filter(id=project.account_id).update(balance_usd=1)
    clock.shift(20)
    export()
    assert (status(member)["state"], len(collector.messages)) == ("ok", 2)


def test_egress_past_the_allowance_is_charged(create, member, project, app, collector):
    Plan.objects.filter(name="paid").update(egress_included_gb=0, egress_usd_per_gb=1000)
    Account.objects.filter(id=project.account_id).update(plan="paid", balance_usd=1)
    create()
    write(app, "paid for")
    export()
    [charge] = member.get("/v1/account/statement").json()["charges"]
    sent = sum(len(call.raw) for call in collector.calls)
    assert (charge["item"], Decimal(charge["charged_usd"])) == ("egress", Decimal(sent) / 10**6)


def test_node_buffer(create, member, app, collector):
    create()
    write(app, "evicted 1", "evicted 2")
    retention.evict(0)
    export()
    assert status(member)["today"]["not_sent"] == {"node_buffer": 2}
    assert [notice["reason"] for notice in notices(member)] == ["node_buffer"]


def test_a_worker_that_lost_its_lease_counts_nothing(create, member, app, collector, clock, monkeypatch):
    create()
    write(app, "one")
    post = transport.post

    def stall(*arguments):
        monkeypatch.undo()
        assert delivery.send_pending(Feed.objects.get().id) > 10 and collector.messages == []
        clock.shift(30)
        export()
        return post(*arguments)

    monkeypatch.setattr(transport, "post", stall)
    export()
    assert (collector.messages, status(member)["today"]["sent"]["logs"]) == (["one", "one"], 1)


def test_a_replay_keeps_to_its_range_and_can_be_stopped(create, member, app, collector):
    write(app, *[{"message": f"day {day}", "ts": f"2020-01-0{day}T00:00:00Z"} for day in (3, 1, 2, 4)])
    create()
    window = {"since": "2020-01-02T00:00:00Z", "until": "2020-01-04T00:00:00Z"}
    stopped = member.post("/v1/destinations/sink/replay", window).json()
    assert member.delete(f"/v1/destinations/sink/replay/{stopped['id']}").status_code == 204
    member.post("/v1/destinations/sink/replay", window)
    export()
    assert collector.messages == ["day 3", "day 2"]
    for bad in ({}, {"since": "soon"}, window | {"until": "2019-01-01"}):
        assert member.post("/v1/destinations/sink/replay", bad).status_code == 400


@pytest.mark.parametrize("signal", ["logs", "traces"])
def test_a_receiver_that_limits_its_rate_gets_each_record_once(
    create, member, project, app, collector, clock, signal
):
    create(signals=[signal], protocol="http/json", compression="none")
    Feed.objects.update(max_bytes=40_000)
    names = [f"{number:016x}" for number in range(1, 601)]
    write(app, *names[:300])
    write(applications.create_app(project, "other", actor=SYSTEM), *names[300:])
    times = {"start_ns": 1, "end_ns": 2}
    spans = [SpanRecord(app_id=app.id, trace_id="a" * 32, span_id=name, name=name, **times) for name in names]
    store_spans(project, spans)
    collector.answer = lambda call: 429 if collector.calls[-1].status == 200 else 200
    export_for(clock, 300, step=20)
    got = collector.messages if signal == "logs" else [span.name for _, span in collector.records(signal)]
    assert sorted(got) == names
    assert (status(member)["today"]["sent"][signal], status(member)["pending"]) == (600, 0)


def test_a_signal_with_nothing_left_recovers_with_the_others(create, member, project, app, collector, clock):
    create(signals=["logs", "traces"])
    collector.answer = lambda call: 503
    write(app, "one")
    ids = {"app_id": app.id, "trace_id": "a" * 32, "span_id": "b" * 16}
    store_spans(project, [SpanRecord(**ids, name="lost", start_ns=1, end_ns=2)])
    export_for(clock, 720)
    assert status(member)["signals"]["traces"]["state"] == "failing"
    collector.answer = lambda call: 200
    export_for(clock, 60)
    assert (status(member)["state"], events(member)) == (
        "ok",
        ["destination.failing", "destination.recovered"],
    )
