from decimal import Decimal

import pytest

from core import accounts, applications
from core.audit import SYSTEM
from core.models import Account, Charge, Instance, Plan
from logs import compaction, ingest, metering, policy, retention, signals, tasks
from logs.models import Batch, Block
from tests.logs.lines import LOG, at, messages, read, write

pytestmark = pytest.mark.usefixtures("app", "files")

REQUEST = {"kind": "request", "path": "/", "status": 200}


def change(member, **logs):
    assert member.patch("/v1/apps/api", {"logs": logs}).status_code == 200


def on_plan(name, **terms):
    Plan.objects.filter(name=name).update(**terms)
    Account.objects.update(plan=name)


def today(member):
    day = member.get(f"{LOG}/usage").json()["data"][-1]
    for unit in ("lines", "bytes"):
        assert day["printed"][unit] == sum(day[fate][unit] for fate in ("kept", "not_kept", "dropped"))
    return day


def gb_months():
    return sum(charge.quantity for charge in Charge.objects.all())


def test_every_line_is_accounted_for(member, app, clock):
    on_plan("unmetered", max_line_bytes=10)
    write(member, ["é" * 3, "x" * 14, {"kind": "bad"}, REQUEST])
    change(member, output=False, requests={"sample_rate": 0, "keep_errors": False})
    assert write(member, ["off", REQUEST | {"status": 500}])["accepted"] == 0
    change(member, output=True, keep=False)
    write(member, ["brief"])
    gap = {"kind": "platform", "event": "logs.gap", "lines": 7, "reason": "buffer_full"}
    ingest.append_many([(app.log, [gap])], from_node=True)
    day = today(member)
    assert day["kept"] == {"lines": 3, "bytes": 16}
    assert day["not_kept"]["reasons"] == {"setting": {"lines": 2, "bytes": 5}}
    assert {reason: tuple(amount.values()) for reason, amount in day["dropped"]["reasons"].items()} == {
        "invalid": (1, 0),
        "line_too_long": (0, 4),
        "output_off": (1, 3),
        "sampled": (1, 0),
        "buffer_full": (7, 0),
    }
    clock(days=1)
    write(member, ["next"])
    assert today(member)["printed"] == {"lines": 1, "bytes": 4}


def test_a_share_of_requests_is_kept(member):
    change(member, requests={"sample_rate": 0.25})
    assert 800 < write(member, [REQUEST] * 4000)["accepted"] < 1200


def test_the_rate_limit_is_for_each_instance_and_leaves_a_gap(member, app, clock):
    on_plan("free", lines_per_second=2)
    lines = [{"ts": at(n), "message": str(n), "instance": "a"} for n in range(5)]
    assert write(member, [*lines, {"message": "b", "instance": "b"}, REQUEST])["reasons"] == {
        "rate_limited": 3
    }
    [gap] = read(member, event="logs.gap")
    assert (gap["instance"], gap["since"], gap["until"], gap["lines"]) == ("a", at(2), at(4), 3)
    assert write(member, lines[:1])["accepted"] == 0
    clock(seconds=1)
    assert write(member, lines[:1])["accepted"] == 1
    assert ingest.append_many([(app.log, lines)], from_node=True)[0].accepted == 5


def test_lines_that_are_not_kept_stay_an_hour_unbilled(member, clock, files):
    change(member, keep=False)
    write(member, ["brief"])
    change(member, keep=True)
    assert messages(member) == ["logs.keep_off", "brief", "logs.keep_on"]
    assert read(member)[0]["reason"] == "setting"
    clock(minutes=59)
    tasks.compact_logs()
    assert "brief" in messages(member)
    clock(minutes=2)
    assert "brief" not in messages(member)
    tasks.age_logs()
    assert not Batch.objects.exists() and not Block.objects.filter(kept=False).exists()
    assert gb_months() == 0


def test_output_is_billed_by_printed_size_for_as_long_as_it_is_kept(member, app, clock):
    change(member, retention_days=7)
    write(member, ["x" * 100_000] * 10 + [REQUEST | {"message": "free"}])
    clock(days=3)
    tasks.compact_logs()
    metering.meter()
    assert gb_months() == Decimal("0.0001")
    # The worker is late, and the bill still stops at the seventh day.
    clock(days=9)
    tasks.age_logs()
    assert gb_months() == pytest.approx(Decimal("0.001") * 7 / 30)


def test_deleted_lines_are_no_longer_billed(member, clock):
    write(member, [{"ts": at(n), "message": "x" * 100_000} for n in range(10)])
    clock(days=3)
    member.delete(f"{LOG}?before={at(5)}")
    tasks.remove_lines()
    clock(days=3)
    metering.meter()
    assert gb_months() == Decimal("0.00015")


def test_the_free_plan_keeps_so_much_a_day(member, project, clock, django_capture_on_commit_callbacks):
    on_plan("free", log_daily_bytes=10)
    other = applications.create_app(project, "web", actor=SYSTEM)
    with django_capture_on_commit_callbacks(execute=True):
        write(member, ["twelve bytes"])
    assert policy.policy_for(other).reason == read(member, "/v1/apps/web/logs")[0]["reason"] == "over_plan"
    write(member, ["over"])
    assert messages(member) == ["twelve bytes", "logs.keep_off", "over"]
    assert today(member)["not_kept"]["reasons"] == {"over_plan": {"lines": 1, "bytes": 4}}
    clock(days=1)
    tasks.enforce_plans()
    assert messages(member) == ["twelve bytes", "logs.keep_off", "logs.keep_on"]
    metering.meter()
    assert Charge.objects.get().charged_usd == Charge.objects.get().written_off_usd == 0


def test_a_paid_account_runs_out_and_is_credited(member, project, clock):
    on_plan("paid", log_included_gb_months=0, log_usd_per_gb_month=1000)
    accounts.credit_account(Account.objects.get(id=project.account_id), Decimal("0.04"), actor=SYSTEM)
    write(member, ["x" * 100_000] * 10)
    clock(days=3)
    tasks.enforce_plans()
    charge = Charge.objects.get()
    assert (charge.charged_usd, charge.written_off_usd) == (Decimal("0.04"), Decimal("0.06"))
    assert read(member, tail=1)[0]["reason"] == "over_plan"
    accounts.credit_account(Account.objects.get(id=project.account_id), Decimal(1), actor=SYSTEM)
    assert messages(member, tail=1) == ["logs.keep_on"]


def test_instances_and_versions_have_platform_lines(member, app):
    def facts(**_):
        return {"verdict": "hooked"}

    first = applications.register_instance(app, address="127.0.0.1:1", version="1", actor=SYSTEM)
    applications.register_instance(app, address="127.0.0.1:2", version="1", actor=SYSTEM)
    applications.register_instance(app, address="127.0.0.1:3", version="2", actor=SYSTEM)
    first.evidence = {"exit_code": 3}
    signals.stop_facts.connect(facts)
    try:
        applications.set_instance_state(first, Instance.State.STOPPED)
    finally:
        signals.stop_facts.disconnect(facts)
    lines = read(member, kind="platform")
    assert [(line["event"], line["version"]) for line in lines] == [
        ("instance.started", "1"),
        ("version.serving", "1"),
        ("instance.started", "1"),
        ("instance.started", "2"),
        ("version.serving", "2"),
        ("instance.stopped", "1"),
    ]
    assert (lines[-1]["instance"], lines[-1]["exit_code"], lines[-1]["verdict"]) == (str(first), 3, "hooked")


def test_usage_outlasts_its_batches(member, app, clock):
    for _ in range(2):
        write(member, ["four", "three"])
        ingest.platform_line(app, "version.serving")
        clock(days=1)
    days = member.get(f"{LOG}/usage").json()["data"]
    assert [day["kept"] for day in days] == [{"lines": 2, "bytes": 9}] * 2
    compaction.compact(app.log.id)
    assert member.get(f"{LOG}/usage").json()["data"] == days

    write(member, ["gone"])
    clock(seconds=1)
    member.delete(f"{LOG}?before=now")
    retention.purge(app.log.id)
    assert (today(member)["kept"], Batch.objects.count()) == ({"lines": 1, "bytes": 4}, 0)
