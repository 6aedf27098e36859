"""Turns use into money. Nobody is ever in debt: what a balance cannot pay is written off."""

from datetime import date
from decimal import Decimal

from django.db import transaction
from django.db.models import F, QuerySet, Sum
from django.utils import timezone

from core.models import Account, Charge, Plan

GB = 10**9


def terms(plan: Plan, item: str) -> tuple[Decimal | None, Decimal | None]:
    """The quantity included each month, and the price of each further unit."""
    if item == Charge.Item.LOGS:
        return plan.log_included_gb_months, plan.log_usd_per_gb_month
    return plan.egress_included_gb, plan.egress_usd_per_gb


def charges_in_month(account: Account, day: date) -> QuerySet[Charge]:
    return account.charges.filter(day__year=day.year, day__month=day.month)


def used_in_month(account: Account, item: str, day: date) -> Decimal:
    used = charges_in_month(account, day).filter(item=item).aggregate(total=Sum("quantity"))["total"]
    return used or Decimal(0)


@transaction.atomic
def meter(account: Account, item: str, quantity: Decimal, *, day: date | None = None) -> None:
    """Adds GB·months of logs, or GB of egress, to a UTC day, and takes the cost from the balance."""
    day = day or timezone.now().date()
    account = Account.objects.select_for_update(no_key=True).get(id=account.id)
    included, price = terms(account.plan, item)
    cost = Decimal(0)
    if included is not None and price is not None:
        over = used_in_month(account, item, day) + quantity - included
        cost = price * min(quantity, max(over, Decimal(0)))
    paid = min(cost, account.balance_usd)
    if paid:
        Account.objects.filter(id=account.id).update(balance_usd=F("balance_usd") - paid)
    charge, _ = account.charges.get_or_create(item=item, day=day)
    charge.quantity += quantity
    charge.charged_usd += paid
    charge.written_off_usd += cost - paid
    charge.save()


def exhausted(account: Account, item: str) -> bool:
    """Whether this month's allowance is used up, and more cannot be paid for."""
    included, price = terms(account.plan, item)
    if included is None or price == 0 or (price is not None and account.balance_usd > 0):
        return False
    return used_in_month(account, item, timezone.now().date()) >= included
