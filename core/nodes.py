from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from core import audit, keys
from core.applications import set_instance_state
from core.audit import Actor
from core.errors import Conflict
from core.home import new_key
from core.models import Allocation, Instance, Node, Project
from core.sessions import set_allocation_state
from core.signals import node_removed


@transaction.atomic
def create_node(name: str, *, projects: Sequence[Project] | None = None, actor: Actor) -> tuple[Node, str]:
    """Also returns its key, which is not stored. With no projects given, it may serve them all."""
    secret = new_key("node")
    node = Node.objects.create(name=name, digest=keys.digest(secret), limited=projects is not None)
    node.projects.set(projects or [])
    audit.record(actor, "node.created", node)
    return node, secret


@transaction.atomic
def limit_node(node: Node, projects: Sequence[Project] | None, *, actor: Actor) -> None:
    """None lets it serve every project. Compute that it already has stays where it is."""
    node.limited = projects is not None
    node.save(update_fields=["limited"])
    node.projects.set(projects or [])
    audit.record(actor, "node.updated", node)


@transaction.atomic
def remove_node(node: Node, *, actor: Actor) -> None:
    """Revokes its key. Its row stays, because the history of its sessions names it."""
    if node.is_local:
        raise Conflict("The local node is part of `sandscope up`, so it cannot be removed.")
    node.removed_at, node.digest = timezone.now(), None
    node.save(update_fields=["removed_at", "digest"])
    for allocation in node.allocations.exclude(state=Allocation.State.RELEASED):
        set_allocation_state(allocation, Allocation.State.RELEASED)
    for instance in node.instances.exclude(state=Instance.State.REMOVED):
        set_instance_state(instance, Instance.State.REMOVED)
    node.logkeeping_set.all().delete()
    audit.record(actor, "node.removed", node)
    node_removed.send(Node, node=node)
