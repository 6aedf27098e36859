"""Gaps for the lines that a machine took with it."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from core.models import Node
from telemetry.node.shipping import position as positions
from telemetry.node.shipping.entries import Entry
from telemetry.shipments.models import Absence

# A restart or a short outage loses nothing, so a machine gets this long to come back.
PATIENCE = timedelta(minutes=10)


def note_long_absences() -> None:
    away = Node.objects.filter(removed_at=None, last_seen_at__lt=timezone.now() - PATIENCE)
    for node in away.exclude(absence__since=F("last_seen_at")):
        leave_gaps(node, "node_offline")


@transaction.atomic
def leave_gaps(node: Node, reason: str) -> None:
    """In the log of each container that was running when the node was last seen. Once for each absence."""
    from logs import ingest
    from telemetry.shipments import storing

    seen = node.last_seen_at
    if seen is None:
        return
    absence, first = Absence.objects.select_for_update().get_or_create(node=node, defaults={"since": seen})
    if not first and absence.since == seen:
        return
    absence.since = seen
    absence.save()

    running = Q(provider_type="docker") & (Q(ended_at=None) | Q(ended_at__gte=seen))
    ids = [
        compute.native_id
        for computes in (node.allocations, node.instances)
        for compute in computes.filter(running)
        if not compute.evidence.get("finished_at")
    ]
    marks = {mark.source: positions.decode(mark.position) for mark in node.source_marks.all()}
    now, gaps = _nanoseconds(timezone.now()), []
    for source, target in storing.container_targets(node, ids).items():
        position = marks.get(source, positions.Position())
        if target.compute and not target.compute.log_problem and not position.muted:
            since = min(position.resume or _nanoseconds(target.compute.created_at), now)
            entry = Entry(source=source, gap=reason, count=None, since=since, until=now)
            gaps.append((target.log, [storing.gap_line(entry, target)]))
    if gaps:
        ingest.append_many(gaps, from_node=True)


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
