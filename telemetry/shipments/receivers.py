import logging
from typing import Any
from uuid import UUID

from django.dispatch import receiver

from core.errors import Unavailable
from core.models import Account, App, Instance, Node
from core.signals import account_changed, app_changed, instance_changed, node_removed
from logs.signals import keeping_changed
from telemetry.link import shipping  # noqa: F401 (it registers the calls)
from telemetry.shipments import absence, keeping

logger = logging.getLogger(__name__)


@receiver(app_changed)
def announce_settings(app: App, **_: Any) -> None:
    keeping.announce(app.instances.all())


@receiver(keeping_changed)
def announce_keeping(app_id: UUID | None, **_: Any) -> None:
    if app_id:
        keeping.announce(Instance.objects.filter(app_id=app_id))


@receiver(account_changed)
def announce_plan(account: Account, **_: Any) -> None:
    keeping.announce(Instance.objects.filter(app__project__account=account))


@receiver(instance_changed)
def announce_new_instance(instance: Instance, previous_state: str | None, **_: Any) -> None:
    if previous_state is None:
        keeping.announce(Instance.objects.filter(id=instance.id))


@receiver(node_removed)
def account_for_unsent_lines(node: Node, **_: Any) -> None:
    try:
        absence.leave_gaps(node, "node_removed")
    except Unavailable:
        # A full disk must not keep an operator from revoking a node.
        logger.warning("The disk is nearly full, so node %s's logs got no gap line.", node.id)
    node.source_marks.all().delete()
