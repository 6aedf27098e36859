"""The built-in plans, as a project sees and meets them."""

from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from core.models import Plan
from logs import metering, tasks
from tests.logs.lines import LOG, messages, read, write

pytestmark = pytest.mark.usefixtures("app", "files")

LIMITS = ("max_line_bytes", "lines_per_second", "deleted_instance_bytes", "retention_days")
TERMS = ("daily_bytes", "included_gb_months", "usd_per_gb_month")


@pytest.fixture
def join(operator, project):
    def join(plan, credit=None):
        account = f"/core/v1/accounts/{project.account_id}"
        assert operator.patch(account, {"plan": plan}).status_code == 200
        if credit:
            assert operator.post(f"{account}/credits", {"amount_usd": credit}).status_code == 201

    return join


@pytest.mark.parametrize(
    "plan, limits, terms",
    [
        ("unmetered", [256 * 1024, None, None, 30], [None, None, None]),
        ("free", [64 * 1024, 1000, 10**7, 3], [200 * 10**6, None, None]),
        ("paid", [256 * 1024, 10_000, None, 30], [None, "10", "0.02"]),
    ],
)
def test_the_account_gives_its_limits_and_terms(member, join, plan, limits, terms):
    join(plan)
    logs = member.get("/v1/account").json()["logs"]
    assert ([logs[name] for name in LIMITS], [logs[name] for name in TERMS]) == (limits, terms)


def test_the_free_plan_takes_no_money_so_a_balance_does_not_lift_its_limit(clock, member, join):
    Plan.objects.filter(name="free").update(log_daily_bytes=10)
    join("free", credit="5")
    write(member, ["twelve bytes"])
    write(member, ["over"])
    clock(hours=2)
    tasks.enforce_plans()
    assert messages(member, kind="output") == ["twelve bytes"]
    assert member.get("/v1/account").json()["balance_usd"] == "5"
    join("paid")
    assert messages(member, tail=1) == ["logs.keep_on"]


def test_the_statement_shows_what_was_written_off(clock, member, join):
    Plan.objects.filter(name="paid").update(log_included_gb_months=0, log_usd_per_gb_month=1000)
    join("paid", credit="0.04")
    write(member, ["x" * 100_000] * 10 + [{"kind": "platform", "event": "template.built", "message": "free"}])
    clock(days=3)
    tasks.enforce_plans()
    statement = member.get("/v1/account/statement").json()
    figures = [Decimal(statement[name]) for name in ("charged_usd", "written_off_usd", "balance_usd")]
    assert figures == [Decimal("0.04"), Decimal("0.06"), 0]


def test_lines_over_the_plan_stay_an_hour_unbilled(clock, member, join, files):
    Plan.objects.filter(name="paid").update(log_included_gb_months=0)
    join("paid")
    write(member, ["x" * 100_000])
    assert read(member, event="logs.keep_off")[0]["reason"] == "over_plan"
    clock(minutes=59)
    tasks.compact_logs()
    tasks.enforce_plans()
    assert len(read(member, kind="output")) == 1
    clock(minutes=2)
    tasks.age_logs()
    assert read(member, kind="output") == []
    assert "output" not in [kind for file in files() for kind in pq.read_table(file)["kind"].to_pylist()]
    assert member.get(f"{LOG}/usage").json()["data"][-1]["kept"]["bytes"] == 0
    assert member.get("/v1/account/statement").json()["written_off_usd"] == "0"


def test_charges_outlive_their_project(clock, operator, member, project):
    write(member, ["x" * 100_000] * 10)
    clock(days=3)
    metering.meter()
    assert operator.delete(f"/core/v1/projects/{project.id}").status_code == 204
    [charge] = operator.get(f"/core/v1/accounts/{project.account_id}/statement").json()["charges"]
    assert (charge["item"], Decimal(charge["quantity"])) == ("logs", Decimal("0.0001"))
