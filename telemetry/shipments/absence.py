"""Gaps for the lines that a machine took with it."""

from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from core.models import Node
from logs import times
from telemetry.node.shipping import position as positions
from telemetry.node.shipping.entries import CONTAINER, Entry
from telemetry.shipments import targets
from telemetry.shipments.models import Absence
lazy from logs import ingest
lazy from telemetry.shipments import storing

# A restart or a short outage loses nothing, so a machine gets this long to come back.
PATIENCE = timedelta(minutes=10)


def note_long_absences() -> None:
    away = Node.objects.filter(removed_at=None, last_seen_at__lt=timezone.now() - PATIENCE)
    for node in away.exclude(absence__since=F("last_seen_at")):
        leave_gaps(node, "node_offline")


@transaction.atomic
def leave_gaps(node: Node, reason: str) -> None:
    """In the log of each container that was running when the node was last seen. Once for each absence."""
    seen = node.last_seen_at
    if seen is None:
        return
    absence, first = Absence.objects.select_for_update().get_or_create(node=node, defaults={"since": seen})
    if not first and absence.since == seen:
        return
    absence.since = seen
    absence.save()

    running = Q(provider_type="docker") & (Q(ended_at=None) | Q(ended_at__gte=seen))
    computes = {
        CONTAINER + compute.native_id: compute
        for kind in (node.allocations, node.instances)
        for compute in kind.filter(running, log_problem="")
        if not compute.evidence.get("finished_at")
    }
    marks = {mark.source: positions.decode(mark.position) for mark in node.source_marks.all()}
    now, gaps = times.from_datetime(timezone.now()), []
    for source, target in targets.find(node, computes).items():
        if not (position := marks.get(source, positions.Position())).muted:
            since = min(position.resume or times.from_datetime(computes[source].created_at), now)
            entry = Entry(source=source, gap=reason, count=None, since=since, until=now)
            gaps.append((target.log_id, [storing.gap_line(entry, target)]))
    if gaps:
        ingest.append_many(gaps, from_node=True)
