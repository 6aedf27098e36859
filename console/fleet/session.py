"""One session: what it is doing now or why it ended, and its timeline."""

import math
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_POST

from console.fleet import timeline
from console.fleet.rows import SessionRow, session_rows
from console.forms import done
from console.logview.pages import session_viewer
from console.pages import actor_of, find_session, is_refresh, operator_page
from console.ranges import TimeRange, seconds_in, time_range
from core import sessions
from core.models import Session
from diagnostics.reports.cost import session_cost
from diagnostics.reports.report import session_report
from diagnostics.reports.timeline import timeline_range
from telemetry.figures import highest
from telemetry.samples import UnreadableBlock

RANGES = ("5m", "15m", "1h", "6h", "24h", "7d")
RECENT_ALLOCATIONS = 20
RECENT_CALLS = 6


def _span(request: HttpRequest, row: SessionRow) -> TimeRange:
    """By default, the life of one that has ended, or up to the last hour of one that has not."""
    if row.ended and not request.GET.keys() & {"range", "from", "to"}:
        start, end = (moment.timestamp() for moment in timeline_range(row.session))
        # It keeps the marks of its start and end off the chart's edges.
        margin = math.ceil((end - start) / 100)
        return TimeRange(start=int(start) - margin, end=int(end) + margin, preset="", choices=RANGES)
    age = (timezone.now() - row.session.created_at).total_seconds()
    return time_range(request, RANGES, next((name for name in RANGES[:2] if age < seconds_in(name)), "1h"))


def _summary(row: SessionRow) -> dict[str, Any]:
    report, cost = session_report(row.session), session_cost(row.session)
    # A live reading can be above the last sweep's peak.
    peak = highest(report["peak_memory_bytes"], row.figures and row.figures.peak_memory_bytes)
    limit, started = report["memory_limit_bytes"], report["started_at"]
    until = row.end.at if row.end else timezone.now()
    return {
        "report": report,
        "cost": cost,
        "peak_memory": peak,
        "peak_share": peak / limit if peak is not None and limit else None,
        "ran_seconds": max(0, (until - started).total_seconds()) if started else None,
        "idle_seconds": round(cost.idle_hours * 3600) or None,
    }


@operator_page
def session_page(request: HttpRequest, id: str) -> HttpResponse:
    session = find_session(id)
    (row,) = session_rows([session], live=is_refresh(request))
    span, hosted = _span(request, row), session.mode == Session.Mode.HOSTED
    markers, calls = timeline.lifecycle(session, span), timeline.calls_in(session, span)
    try:
        charts, problem = timeline.sample_charts(session, span, markers) if hosted else [], ""
    except UnreadableBlock as error:
        charts, problem = [], str(error)
    context = {
        "session": session,
        "row": row,
        "hosted": hosted,
        "span": span,
        **_summary(row),
        "alerts": session.project.alerts.filter(subject_id=session.id, state="firing"),
        "charts": charts,
        "problem": problem,
        "call_chart": timeline.call_chart(calls, span, markers) if calls else None,
        "calls": calls[:RECENT_CALLS],
        "metadata": sorted(session.metadata.items()),
        "allocations": session.allocations.select_related("node").order_by("-created_at")[
            :RECENT_ALLOCATIONS
        ],
        "viewer": session_viewer(request, session, span),
    }
    return render(request, "console/fleet/session.html", context)


@operator_page
@require_POST
def delete_session(request: HttpRequest, id: str) -> HttpResponse:
    session = find_session(id)
    message = f"Deleted {session}."
    sessions.delete_session(session, actor=actor_of(request))
    return done(request, message, "sessions")
