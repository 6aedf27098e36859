from decimal import Decimal

import pytest

from core import billing
from core.models import Account


@pytest.fixture
def paid(install):
    return Account.objects.create(name="paid", plan_id="paid", balance_usd=Decimal("0.03"))


def test_only_use_beyond_the_allowance_is_charged(paid):
    billing.meter(paid, "logs", Decimal(9))
    billing.meter(paid, "logs", Decimal(2))
    paid.refresh_from_db()
    assert paid.balance_usd == Decimal("0.01")
    assert not billing.exhausted(paid, "logs")


def test_what_the_balance_cannot_pay_is_written_off(paid):
    billing.meter(paid, "logs", Decimal(15))
    paid.refresh_from_db()
    charge = paid.charges.get()
    assert (paid.balance_usd, charge.charged_usd, charge.written_off_usd) == (
        0,
        Decimal("0.03"),
        Decimal("0.07"),
    )
    assert billing.exhausted(paid, "logs")
    assert not billing.exhausted(paid, "egress")


def test_the_default_plan_never_charges_or_stops(project):
    billing.meter(project.account, "logs", Decimal(10_000))
    assert project.account.charges.get().written_off_usd == 0
    assert not billing.exhausted(project.account, "logs")
