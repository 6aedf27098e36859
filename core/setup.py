"""What an install starts with. Running it again changes nothing, unless the environment changed."""

import os
import secrets
import socket
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import transaction

from core import audit, keys
from core.errors import NotFound
from core.models import Account, Node, Plan, Project

ADMIN = "admin"
PLANS: dict[str, dict[str, Any]] = {
    "unmetered": {},
    "free": {
        "log_retention_days": 3,
        "log_daily_bytes": 200 * 10**6,
        "max_line_bytes": 64 * 1024,
        "lines_per_second": 1000,
        "deleted_instance_bytes": 10 * 10**6,
        "max_followers": 5,
        "max_destinations": 1,
        "egress_included_gb": 10,
    },
    "paid": {
        "log_included_gb_months": 10,
        "log_usd_per_gb_month": Decimal("0.02"),
        "lines_per_second": 10_000,
        "max_followers": 100,
        "max_destinations": 10,
        "egress_included_gb": 100,
        "egress_usd_per_gb": Decimal("0.05"),
    },
}


def migrate() -> None:
    call_command("migrate", verbosity=0, skip_checks=True)
    prepare_install()


def new_password() -> str:
    return secrets.token_urlsafe(15)


@transaction.atomic
def prepare_install() -> None:
    Plan.objects.bulk_create(
        [Plan(name=name, **terms) for name, terms in PLANS.items()], ignore_conflicts=True
    )
    if not Project.objects.filter(name=Project.DEFAULT).exists():
        Project.objects.create(name=Project.DEFAULT, account=Account.objects.create(name=Project.DEFAULT))
    local, _ = Node.objects.get_or_create(is_local=True, defaults={"name": socket.gethostname()})
    Node.objects.filter(id=local.id).update(digest=keys.digest(settings.HOME.local_node_key))
    admin, created = User.objects.get_or_create(
        username=ADMIN, defaults={"is_staff": True, "is_superuser": True}
    )
    given = os.environ.get("SANDSCOPE_ADMIN_PASSWORD", "").strip()
    # Setting an unchanged password again would sign everyone out.
    if created or (given and not admin.check_password(given)):
        admin.set_password(settings.HOME.secret("admin_password", new_password))
        admin.save()


@transaction.atomic
def set_password(user: User, password: str, *, actor: audit.Actor) -> None:
    user.set_password(password)
    user.save(update_fields=["password"])
    audit.record(actor, "password.changed", user)
    if user.username == ADMIN:
        # `up` points to this file, so it has to stay true.
        settings.HOME.store_secret("admin_password", password)


def reset_password(username: str) -> str:
    if (user := User.objects.filter(username=username).first()) is None:
        raise NotFound(f"There is no Console user {username}.")
    set_password(user, password := new_password(), actor=audit.SYSTEM)
    return password
