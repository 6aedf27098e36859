"""A node's machine: its last heartbeat, and the extremes of earlier ones in whole UTC buckets."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import connection
from django.utils import timezone

from core.models import Node
from telemetry.models import HostMinute
from telemetry.samples import RETENTION_SECONDS

# Each range's length and bucket width, in seconds.
RANGES = {"1h": (3600, 60), "6h": (6 * 3600, 300), "24h": (24 * 3600, 900)}
HOST_FIELDS = (
    "effective_cpu_cores",
    "cpu_utilization",
    "total_memory_bytes",
    "available_memory_bytes",
    "available_disk_bytes",
    "observed_at",
)
EXTREMES = ("cpu_utilization_max", "memory_used_bytes_max", "available_disk_bytes_min")


def record(node: Node, host: Mapping[str, Any]) -> None:
    total, available = host.get("total_memory_bytes"), host.get("available_memory_bytes")
    used = None if total is None or available is None else max(0, total - available)
    minute = timezone.now().replace(second=0, microsecond=0)
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO telemetry_hostminute AS kept (node_id, start, {", ".join(EXTREMES)})
            VALUES (%s, %s, %s, %s, %s)
            ON CONFLICT (node_id, start) DO UPDATE SET
                cpu_utilization_max = greatest(kept.cpu_utilization_max, EXCLUDED.cpu_utilization_max),
                memory_used_bytes_max = greatest(kept.memory_used_bytes_max, EXCLUDED.memory_used_bytes_max),
                available_disk_bytes_min =
                    least(kept.available_disk_bytes_min, EXCLUDED.available_disk_bytes_min)
            """,
            [node.id, minute, host.get("cpu_utilization"), used, host.get("available_disk_bytes")],
        )


def latest(node: Node) -> dict[str, Any]:
    return {field: node.host.get(field) for field in HOST_FIELDS}


def history(node: Node, range_name: str = "1h") -> dict[str, Any]:
    """Every bucket of the range but the one in progress. One with no heartbeat holds nulls."""
    length, width = RANGES[range_name]
    end = int(time.time()) // width * width
    starts = [datetime.fromtimestamp(second, UTC) for second in range(end - length, end, width)]
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT date_bin(make_interval(secs => %(width)s), start, %(start)s),
                max(cpu_utilization_max), max(memory_used_bytes_max), min(available_disk_bytes_min)
            FROM telemetry_hostminute WHERE node_id = %(node)s AND start >= %(start)s GROUP BY 1
            """,
            {"node": node.id, "start": starts[0], "width": width},
        )
        found = {start: extremes for start, *extremes in cursor.fetchall()}
    points = [
        {"start": start, **dict(zip(EXTREMES, found.get(start, (None, None, None)), strict=True))}
        for start in starts
    ]
    return {"resolution_seconds": width, "points": points}


def expire() -> None:
    HostMinute.objects.filter(start__lt=timezone.now() - timedelta(seconds=RETENTION_SECONDS)).delete()
