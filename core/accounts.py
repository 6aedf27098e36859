from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import F

from core import audit
from core.audit import Actor
from core.errors import Conflict
from core.models import Account, Plan
from core.signals import account_changed


@transaction.atomic
def create_account(name: str, *, plan: Plan | None = None, actor: Actor) -> Account:
    account = Account.objects.create(name=name, **({"plan": plan} if plan else {}))
    audit.record(actor, "account.created", account)
    return account


@transaction.atomic
def update_account(account: Account, changes: dict[str, Any], *, actor: Actor) -> None:
    for field, value in changes.items():
        setattr(account, field, value)
    account.save(update_fields=list(changes))
    audit.record(actor, "account.updated", account)
    account_changed.send(Account, account=account)


@transaction.atomic
def credit_account(account: Account, amount_usd: Decimal, *, actor: Actor) -> None:
    Account.objects.filter(id=account.id).update(balance_usd=F("balance_usd") + amount_usd)
    account.refresh_from_db(fields=["balance_usd"])
    audit.record(actor, "account.credited", account)
    account_changed.send(Account, account=account)


@transaction.atomic
def delete_account(account: Account, *, actor: Actor) -> None:
    if account.projects.exists() or account.charges.exists():
        raise Conflict("An account with projects or billing records cannot be deleted.")
    audit.record(actor, "account.deleted", account)
    account.delete()


@transaction.atomic
def save_plan(plan: Plan, *, actor: Actor) -> None:
    plan.save()
    audit.record(actor, "plan.saved", plan)
    for account in plan.account_set.all():
        account_changed.send(Account, account=account)
