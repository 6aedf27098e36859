"""What a log received each UTC day: printed = kept + not kept + dropped, in lines and in bytes."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from logs.models import Log, Usage

MAX_DAYS = 400


def daily(log: Log, days: int = 30) -> list[dict[str, Any]]:
    """Oldest first. A day on which nothing was printed is left out."""
    found: dict[str, dict[str, Any]] = {}
    for row in log.usage.filter(day__gt=timezone.now().date() - timedelta(days)).order_by("day", "reason"):
        day = found.setdefault(row.day.isoformat(), _empty_day(row.day.isoformat()))
        for total in (day["printed"], day[row.fate]):
            total["lines"] += row.lines
            total["bytes"] += row.bytes
        if row.fate != Usage.Fate.KEPT:
            day[row.fate]["reasons"][row.reason] = {"lines": row.lines, "bytes": row.bytes}
    return list(found.values())


def _empty_day(day: str) -> dict[str, Any]:
    return {
        "day": day,
        "printed": {"lines": 0, "bytes": 0},
        "kept": {"lines": 0, "bytes": 0},
        "not_kept": {"lines": 0, "bytes": 0, "reasons": {}},
        "dropped": {"lines": 0, "bytes": 0, "reasons": {}},
    }
