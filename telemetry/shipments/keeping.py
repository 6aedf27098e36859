"""Tells nodes their apps' log settings, and records what each was last told as `logs_state`."""

from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from core.models import App, Instance, LogKeeping, Node
from logs import catalog, policy
from telemetry.link.calls import tell
from telemetry.node.shipping.entries import REFRESH


def exchange(node: Node, clock: datetime) -> list[UUID]:
    """Returns the node's apps whose output is not to be read. `clock` is the time on its machine."""
    held = Q(id__in=node.instances.values("app_id"))
    if node.is_local:
        # Posted lines pass through no node, so Core's own machine answers for them.
        placed = Instance.objects.exclude(node=None).values("app_id")
        held |= Q(log__head__gt=0) & ~Q(id__in=placed)
        held |= Q(id__in=LogKeeping.objects.filter(node=node).values("app_id"))
    apps = list(App.objects.filter(held))
    if not apps:
        return []
    logs = catalog.app_logs(apps)
    by_log = policy.policies([log.id for log in logs.values()])
    policies = {app_id: by_log[log.id] for app_id, log in logs.items() if log.id in by_log}
    reported = dict(LogKeeping.objects.filter(node=node).values_list("app_id", "reason"))
    LogKeeping.objects.bulk_create(
        [
            LogKeeping(app_id=app_id, node=node, reason=rules.reason, since=clock)
            for app_id, rules in policies.items()
            if reported.get(app_id) != rules.reason
        ],
        update_conflicts=True,
        unique_fields=["app", "node"],
        update_fields=["reason", "since"],
    )
    return [app_id for app_id, rules in policies.items() if not rules.read_output]


def announce(instances: QuerySet[Instance]) -> None:
    """Has the nodes of these instances ask for their settings again."""
    for node_id in instances.exclude(node=None).values_list("node_id", flat=True).distinct():
        tell(node_id, REFRESH)
