"""How Sandscope itself is doing. The System page, /metrics and `sandscope doctor` all show this."""

import shutil
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Count, Q, Sum

from console import units
from core.models import Node
from core.schedule import waiting_tasks
from destinations import status
from destinations.models import Destination
from logs.models import Batch, Block
from telemetry import sampler
from telemetry.models import Sweep

# Tasks start within a second while a worker has a free thread.
SLOW_QUEUE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Vitals:
    sampling: bool
    sweep: Sweep | None
    queued_tasks: int
    queue_lag_seconds: float
    exports: list[tuple[Destination, dict[str, Any]]]
    # Each with the bytes that it has not sent yet, as it last reported.
    nodes: list[tuple[Node, int | None]]
    disk_free_bytes: int
    disk_total_bytes: int
    database_bytes: int
    database_connections: int
    log_lines: int
    log_bytes: int
    sealed_log_bytes: int
    uncompacted_batches: int

    @property
    def export_lag_seconds(self) -> float:
        return max((progress["lag_seconds"] for _, progress in self.exports), default=0)

    @property
    def problems(self) -> list[str]:
        """A sentence for each, which says what to do."""
        found = []
        if not self.sampling:
            found.append(
                "No samples are being taken: check that `sandscope worker` and `sandscope beat` run."
            )
        elif self.sweep and (self.sweep.seconds or 0) > settings.SAMPLE_INTERVAL:
            found.append("A sweep takes longer than its interval: raise SANDSCOPE_SAMPLE_INTERVAL.")
        if self.queue_lag_seconds > SLOW_QUEUE_SECONDS:
            found.append(f"Work has waited {units.duration(self.queue_lag_seconds)}: start another worker.")
        if self.disk_free_bytes < settings.MIN_FREE_DISK_BYTES:
            found.append(
                f"Only {units.size(self.disk_free_bytes)} of disk is free, so no log lines are taken: "
                "free some, or set SANDSCOPE_LOG_SIZE_CAP_BYTES."
            )
        found += [
            f"Node {node.name} is offline: start it, or remove it."
            for node, _ in self.nodes
            if not node.online and node.last_seen_at
        ]
        found += [
            f"Destination {to.name} of {to.project.name} is {progress['state']}: see its status."
            for to, progress in self.exports
            if progress["state"] in ("failing", "stopped")
        ]
        return found


def measure() -> Vitals:
    disk = shutil.disk_usage(settings.HOME.path)
    queued, lag = waiting_tasks()
    totals = {"line_count": Sum("lines", default=0), "size": Sum("stored_bytes", default=0)}
    batches = Batch.objects.aggregate(count=Count("*"), **totals)
    blocks = Block.objects.aggregate(sealed=Sum("stored_bytes", filter=~Q(file=""), default=0), **totals)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_database_size(datid), numbackends FROM pg_stat_database "
            "WHERE datname = current_database()"
        )
        database_bytes, connections = cursor.fetchone()
    destinations = Destination.objects.select_related("project__account__plan").order_by(
        "project__name", "name"
    )
    nodes = Node.objects.filter(removed_at=None).order_by("name")
    return Vitals(
        sampling=sampler.is_running(),
        sweep=Sweep.objects.exclude(started_at=None).first(),
        queued_tasks=queued,
        queue_lag_seconds=lag,
        exports=[(destination, status.describe(destination)) for destination in destinations],
        nodes=[(node, _unsent_bytes(node)) for node in nodes],
        disk_free_bytes=disk.free,
        disk_total_bytes=disk.total,
        database_bytes=database_bytes,
        database_connections=connections,
        log_lines=batches["line_count"] + blocks["line_count"],
        log_bytes=batches["size"] + blocks["size"],
        sealed_log_bytes=blocks["sealed"],
        uncompacted_batches=batches["count"],
    )


def _unsent_bytes(node: Node) -> int | None:
    match node.status:
        case {"shipping": {"unsent_bytes": int(unsent)}}:
            return unsent
    return None
