"""What an install starts with. Running it again changes nothing, unless the environment changed."""

import os
import secrets
import socket
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from core import keys
from core.home import new_key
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


def local_node_key() -> str:
    return settings.HOME.secret("local_node_key", lambda: new_key("node"))


def new_password() -> str:
    return secrets.token_urlsafe(15)


@transaction.atomic
def prepare_install() -> None:
    Plan.objects.bulk_create(
        [Plan(name=name, **terms) for name, terms in PLANS.items()], ignore_conflicts=True
    )
    if not Project.objects.filter(name=Project.DEFAULT).exists():
        Project.objects.create(name=Project.DEFAULT, account=Account.objects.create(name=Project.DEFAULT))
    Node.objects.update_or_create(
        is_local=True,
        defaults={"digest": keys.digest(local_node_key())},
        create_defaults={"digest": keys.digest(local_node_key()), "name": socket.gethostname()},
    )
    admin, created = User.objects.get_or_create(
        username=ADMIN, defaults={"is_staff": True, "is_superuser": True}
    )
    given = os.environ.get("SANDSCOPE_ADMIN_PASSWORD", "").strip()
    # Setting an unchanged password again would sign everyone out.
    if created or (given and not admin.check_password(given)):
        admin.set_password(settings.HOME.secret("admin_password", new_password))
        admin.save()
