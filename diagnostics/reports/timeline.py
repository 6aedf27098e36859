"""All that is known of one session over one range of time."""

import math
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.utils import timezone

from core.errors import Invalid
from core.models import Session
from diagnostics.models import ToolCall
from diagnostics.reports.endings import end_of
from diagnostics.reports.report import current_allocation, output_path
from diagnostics.times import EARLIEST, iso
from diagnostics.usage import calls
from logs.models import Log
from telemetry.charts import session_chart
from telemetry.samples import RETENTION_SECONDS
lazy from logs.filters import LogFilter
lazy from logs.histogram import histogram

LONGEST_RANGE = timedelta(seconds=RETENTION_SECONDS)
# The newest so many tool calls, and as many lifecycle events. A narrower range gives earlier ones.
MAX_EVENTS = 1000
MAX_OUTPUT_BUCKETS = 120
MAX_COMMANDS = 50


def session_timeline(
    session: Session,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    max_points: int = 300,
    operator: bool = True,
) -> dict[str, Any]:
    """By default its whole life, or the last week of it. Output is only counted, so no audit entry is due."""
    since, until = timeline_range(session, since, until)
    chart = session_chart(session, math.floor(since.timestamp()), math.ceil(until.timestamp()), max_points)
    within = {"at__gte": since, "at__lt": until}
    tool_calls = calls.latest(ToolCall.objects.filter(run__session=session, **within), MAX_EVENTS + 1)
    milestones = session.milestones.filter(**within).order_by("-at", "-id")[: MAX_EVENTS + 1]
    lifecycle = [
        {"at": each.at, "event": each.event, "cause": each.cause or None, "exit_code": each.exit_code}
        for each in milestones
    ]
    lines = urlencode({"since": iso(since), "until": iso(until)})
    return {
        "session_id": session.id,
        "since": since,
        "until": until,
        "resolution_seconds": chart.resolution_seconds,
        "points": [asdict(point) | {"at": datetime.fromtimestamp(point.at, UTC)} for point in chart.points],
        "tool_calls": [call._asdict() for call in reversed(tool_calls[:MAX_EVENTS])],
        "lifecycle": lifecycle[:MAX_EVENTS][::-1],
        "truncated": max(len(tool_calls), len(lifecycle)) > MAX_EVENTS,
        "output": _output(session, since, until, min(max_points, MAX_OUTPUT_BUCKETS))
        | {"url": f"{output_path(session, operator=operator)}?{lines}"},
    }


def timeline_range(
    session: Session, since: datetime | None = None, until: datetime | None = None
) -> tuple[datetime, datetime]:
    """Fills in what was not given, and widens the range to whole seconds."""
    if until is None:
        allocation = current_allocation(session)
        end = allocation and end_of(allocation)
        # Its last sample and its last lines trail its end.
        settled = end.at + timedelta(seconds=settings.SAMPLE_INTERVAL) if end else None
        ended_in_range = settled and (since is None or since < settled)
        until = min(settled, timezone.now()) if settled and ended_in_range else timezone.now()
        until = until.replace(microsecond=0) + timedelta(seconds=1)
    if since is None:
        first = session.milestones.order_by("at").values_list("at", flat=True).first()
        born = min(filter(None, [first, session.created_at, until - timedelta(seconds=1)]))
        since = max(born, until - LONGEST_RANGE, EARLIEST)
    # A second's grace lets `since=7d` through.
    if not since < until <= since + LONGEST_RANGE + timedelta(seconds=2):
        raise Invalid("`until` must be after `since`, by at most 7 days.", param="until")
    return since.replace(microsecond=0), datetime.fromtimestamp(math.ceil(until.timestamp()), UTC)


def _output(session: Session, since: datetime, until: datetime, buckets: int) -> dict[str, Any]:
    wanted = LogFilter(since=int(since.timestamp()) * 10**9, until=int(until.timestamp()) * 10**9)
    logs = Log.objects.filter(session=session).order_by("-head")[:MAX_COMMANDS]
    counted = [histogram(log, wanted, buckets) for log in logs]
    summed = [
        {
            "start": datetime.fromisoformat(same[0]["start"]),
            "lines": sum(bucket["lines"] for bucket in same),
            "errors": sum(bucket["errors"] for bucket in same),
        }
        for same in zip(*(each["buckets"] for each in counted), strict=True)
    ]
    return {
        "bucket_seconds": counted[0]["bucket_seconds"] if counted else None,
        "buckets": [bucket for bucket in summed if bucket["lines"]],
    }
