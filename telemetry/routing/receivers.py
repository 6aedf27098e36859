"""Tells edges and machines of whatever changes their tables."""

from typing import Any

from django.db.models.signals import m2m_changed, post_delete, post_save
from django.dispatch import receiver

from core.models import App, Instance, Node
from core.signals import app_changed, node_removed
from telemetry.link.signals import heartbeat_received
from telemetry.node.gateway.table import STATUS_KEY
from telemetry.routing import calls  # noqa: F401
from telemetry.routing.models import Machine
from telemetry.routing.tables import announce_change

ROUTED_FIELDS = frozenset(["app", "name", "version", "address", "state", "managed"])


@receiver(app_changed)
@receiver(node_removed)
@receiver(post_delete, sender=App)
def table_changed(**_: Any) -> None:
    announce_change()


@receiver(post_save, sender=Instance)
def instance_saved(instance: Instance, update_fields: frozenset[str] | None, **_: Any) -> None:
    if instance.address and (update_fields is None or update_fields & ROUTED_FIELDS):
        announce_change()


@receiver(m2m_changed, sender=Node.projects.through)
def projects_of_node_changed(action: str, **_: Any) -> None:
    if action.startswith("post_"):
        announce_change()


@receiver(post_save, sender=Node)
def node_saved(update_fields: frozenset[str] | None, **_: Any) -> None:
    if update_fields and "limited" in update_fields:
        announce_change()


@receiver(heartbeat_received)
def forget_former_machine(node: Node, **_: Any) -> None:
    if STATUS_KEY not in node.status and (machine := Machine.objects.filter(node=node).first()):
        announce_change()
        machine.delete()
