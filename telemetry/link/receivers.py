"""Core's answers to a node's own calls, and what it tells a node when its compute changes."""

from contextlib import suppress
from typing import Any

from django.db.models.signals import post_delete
from django.dispatch import receiver

from core import discovery
from core.models import Allocation, Instance, Node
from core.sightings import Verdict
from core.signals import (
    allocation_changed,
    allocation_moved,
    instance_changed,
    name_registering,
    node_removed,
)
from telemetry.link import calls, presence
from telemetry.node import protocol

CATCH_UP_SECONDS = 3

calls.handler("heartbeat", protocol.Heartbeat)(presence.record_heartbeat)


@calls.handler("discover", protocol.Report)
def discover(node: Node, report: protocol.Report) -> list[Verdict | None]:
    return discovery.apply(report.provider_type, node, report.sightings, present=report.present)


@receiver(node_removed)
def cut_off(node: Node, **_: Any) -> None:
    """If this is lost, the node's next call ends its connection instead."""
    Node.objects.filter(id=node.id).update(channel="")
    calls.tell(node, calls.VERIFY)


@receiver(name_registering)
def catch_up(node: Node, name: str, **_: Any) -> None:
    """Whoever registers a name may have removed its last holder a moment ago."""
    if node.online:
        with suppress(calls.LinkError):
            calls.ask(node, "report_holders", name, timeout=CATCH_UP_SECONDS)


@receiver(allocation_changed)
def allocation_registered(allocation: Allocation, previous_state: str | None, **_: Any) -> None:
    if previous_state is None and not allocation.discovered:
        _recheck(allocation)


@receiver(allocation_moved)
def allocation_rehomed(allocation: Allocation, **_: Any) -> None:
    _recheck(allocation)


@receiver(instance_changed)
def instance_removed(instance: Instance, **_: Any) -> None:
    if instance.state == Instance.State.REMOVED and not instance.evidence.get("removed"):
        _recheck(instance)


@receiver(post_delete, sender=Allocation)
@receiver(post_delete, sender=Instance)
def compute_deleted(instance: Allocation | Instance, **_: Any) -> None:
    if not instance.evidence.get("removed"):
        _recheck(instance)


def _recheck(compute: Allocation | Instance) -> None:
    """Has its node report it again, and so learn what it now is."""
    if compute.node_id and compute.provider_type in ("docker", "microsandbox"):
        calls.tell(compute.node_id, "recheck", protocol.Target(compute.provider_type, compute.native_id))
