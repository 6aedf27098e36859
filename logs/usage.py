"""What a log received each UTC day: printed = kept + not kept + dropped, in lines and in bytes."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from logs import sql, times
from logs.models import Log, Usage

MAX_DAYS = 400

ADD = """
    INSERT INTO logs_usage AS usage (log_id, day, fate, reason, lines, bytes) {rows}
    ON CONFLICT (log_id, day, fate, reason)
    DO UPDATE SET lines = usage.lines + excluded.lines, bytes = usage.bytes + excluded.bytes
"""
IN_BATCHES = f"""
    SELECT log_id, date '1970-01-01' + (first_received / {times.DAY})::int, '{Usage.Fate.KEPT}'::varchar,
        ''::varchar, sum(lines), sum(billed_bytes)::bigint
    FROM {{batches}} WHERE counted GROUP BY 1, 2
"""
# One statement, so that compaction cannot be half seen.
_DAILY = f"""
    SELECT day, fate, reason, lines, bytes FROM (
        SELECT log_id, day, fate, reason, lines, bytes FROM logs_usage
        UNION ALL {IN_BATCHES.format(batches="logs_batch")}
    ) usage WHERE log_id = %s AND day > %s ORDER BY day, reason
"""


def daily(log: Log, days: int = 30) -> list[dict[str, Any]]:
    """Oldest first. A day on which nothing was printed is left out."""
    found: dict[str, dict[str, Any]] = {}
    for date, fate, reason, lines, size in sql.rows(
        _DAILY, [log.id, timezone.now().date() - timedelta(days)]
    ):
        day = found.setdefault(date.isoformat(), _empty_day(date.isoformat()))
        for total in (day["printed"], day[fate]):
            total["lines"] += lines
            total["bytes"] += size
        if fate != Usage.Fate.KEPT:
            day[fate]["reasons"][reason] = {"lines": lines, "bytes": size}
    return list(found.values())


def _empty_day(day: str) -> dict[str, Any]:
    return {
        "day": day,
        "printed": {"lines": 0, "bytes": 0},
        "kept": {"lines": 0, "bytes": 0},
        "not_kept": {"lines": 0, "bytes": 0, "reasons": {}},
        "dropped": {"lines": 0, "bytes": 0, "reasons": {}},
    }
