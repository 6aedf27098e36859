"""What is idle now, and what is sized far above its peak. It only reports: nothing is stopped."""

import heapq
import math
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from core.models import Project
from diagnostics.reports.metering import GIB
from diagnostics.reports.models import Activity
from diagnostics.reports.prices import HOUR, PriceList
from telemetry import sampler
from telemetry.models import Figures

# In sample intervals: 5 and 10 minutes by default.
IDLE_INTERVALS, WATCHED_INTERVALS = 10, 20
# A limit is far too high at this many times the peak, and twice the peak is suggested in its place.
OVERSIZE, HEADROOM = 4, 2
# Suggestions are rounded up to these, and a limit under four of them is not worth cutting.
MEMORY_STEP, CORE_STEP = 64 * 2**20, 0.25

_SESSION = {
    "project_id": F("session__project_id"),
    "name": F("session__name"),
    "provider_type": F("session__figures__provider_type"),
}
Row = dict[str, Any]


def waste_report(
    project: Project | None = None, *, min_idle_seconds: int | None = None, limit: int = 100
) -> dict[str, Any]:
    """For one project, or all. Each list has the `limit` dearest rows, and its totals cover them all."""
    if min_idle_seconds is None:
        min_idle_seconds = IDLE_INTERVALS * settings.SAMPLE_INTERVAL
    current = Activity.objects.filter(
        session__figures__status=Figures.Status.OBSERVED,
        counted_until__gte=timezone.now() - sampler.longest_step(),
        **({"session__project": project} if project else {}),
    )
    prices = PriceList()
    return {
        "min_idle_seconds": min_idle_seconds,
        "idle": _listed(_idle(current, prices, min_idle_seconds), limit, "idle_seconds"),
        "oversized": _listed(_oversized(current, prices), limit, "spare_gib"),
    }


def _listed(rows: list[Row], limit: int, tiebreak: str) -> dict[str, Any]:
    priced = [row["usd_per_hour"] for row in rows if row["usd_per_hour"] is not None]
    return {
        "count": len(rows),
        "usd_per_hour": sum(priced) if priced else None,
        "data": heapq.nlargest(limit, rows, key=lambda row: (row["usd_per_hour"] or 0, row[tiebreak])),
    }


def _idle(current: QuerySet[Activity], prices: PriceList, min_seconds: int) -> list[Row]:
    idle = current.filter(idle_since__lte=F("counted_until") - timedelta(seconds=min_seconds))
    rows: list[Any] = list(
        idle.values("session_id", "idle_since", "counted_until", "cores", "gib", **_SESSION)
    )
    for row in rows:
        row["idle_seconds"] = seconds = (row.pop("counted_until") - row["idle_since"]).total_seconds()
        hourly = prices.usd(row["provider_type"], HOUR, HOUR * row.pop("cores"), HOUR * row.pop("gib"))
        row["usd_per_hour"], row["usd_so_far"] = hourly, hourly and hourly * seconds / HOUR
    return rows


def _oversized(current: QuerySet[Activity], prices: PriceList) -> list[Row]:
    watched = timedelta(seconds=WATCHED_INTERVALS * settings.SAMPLE_INTERVAL)
    peaks = {name: F(f"session__figures__{name}") for name in ("peak_memory_bytes", "peak_cpu_cores")}
    candidates = current.filter(first_observed_at__lte=F("counted_until") - watched).filter(
        Q(limit_bytes__gte=OVERSIZE * peaks["peak_memory_bytes"])
        | Q(limit_cores__gte=OVERSIZE * peaks["peak_cpu_cores"])
    )
    limits = {"memory_limit_bytes": F("limit_bytes"), "capacity_cores": F("limit_cores")}
    rows: list[Any] = list(candidates.values("session_id", **_SESSION, **peaks, **limits))
    for row in rows:
        memory = row["suggested_memory_bytes"] = _smaller(
            row["memory_limit_bytes"], row["peak_memory_bytes"], MEMORY_STEP
        )
        cores = row["suggested_cores"] = _smaller(row["capacity_cores"], row["peak_cpu_cores"], CORE_STEP)
        row["spare_gib"] = (row["memory_limit_bytes"] - memory) / GIB if memory else 0
        row["spare_cores"] = row["capacity_cores"] - cores if cores else 0
        row["usd_per_hour"] = prices.usd(
            row["provider_type"], 0, HOUR * row["spare_cores"], HOUR * row["spare_gib"]
        )
    return [row for row in rows if row["spare_gib"] or row["spare_cores"]]


def _smaller(limit: float | None, peak: float | None, step: float) -> float | None:
    if limit is None or peak is None or limit < OVERSIZE * max(peak, step):
        return None
    return max(1, math.ceil(HEADROOM * peak / step)) * step
