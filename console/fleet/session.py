"""One session: what it is doing now, and its timeline."""

import math
from typing import Any

from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_POST

from console.charts import Chart, Marker, Series
from console.fleet.rows import SessionRow, session_rows
from console.forms import done
from console.logview.pages import session_viewer
from console.pages import actor_of, find_session, is_refresh, operator_page
from console.ranges import TimeRange, seconds_in, time_range
from core import sessions
from core.models import Allocation, Session
from telemetry.charts import session_chart

RANGES = ("5m", "15m", "1h", "6h", "24h", "7d")
RECENT_ALLOCATIONS = 20


def _span(request: HttpRequest, row: SessionRow) -> TimeRange:
    """By default, the life of one that has ended, or up to the last hour of one that has not."""
    born = row.session.created_at.timestamp()
    ended_at = row.allocation and row.allocation.ended_at
    if ended_at and not request.GET.keys() & {"range", "from", "to"}:
        end = ended_at.timestamp()
        life = min(max(end - born, 10), seconds_in("24h"))
        # A margin keeps the marks of its start and end off the chart's edges.
        start, end = math.floor(end - life * 1.02), math.ceil(end + life * 0.02)
        return TimeRange(start=start, end=end, preset="", choices=RANGES)
    age = timezone.now().timestamp() - born
    return time_range(request, RANGES, next((name for name in RANGES[:2] if age < seconds_in(name)), "1h"))


def _charts(session: Session, span: TimeRange, markers: list[Marker]) -> list[Chart]:
    history = session_chart(session, span.start, span.end)

    def values(field: str) -> dict[float, Any]:
        return {point.at: getattr(point, field) for point in history.points}

    def chart(title: str, unit: Any, *series: Series) -> Chart:
        frame: dict[str, Any] = {"start": span.start, "end": span.end, "step": history.resolution_seconds}
        return Chart(title=title, unit=unit, series=series, markers=markers, bucketed=False, **frame)

    used, peak = values("memory_bytes"), values("peak_memory_bytes")
    tokens = chart(
        "Tokens, in total",
        "count",
        Series("Input", values("input_tokens"), color="blue"),
        Series("Output", values("output_tokens"), color="pink"),
    )
    return [
        chart(
            "CPU, in cores",
            "cores",
            Series("Used", values("cpu_cores"), "area", "teal"),
            Series("Limit", values("capacity_cores"), "limit"),
        ),
        chart(
            "Memory",
            "bytes",
            Series("Peak", peak if peak != used else {}, color="amber"),
            Series("Used", used, "area", "violet"),
            Series("Limit", values("memory_limit_bytes"), "limit"),
        ),
        *([tokens] if tokens.shown else []),
    ]


def _markers(allocations: list[Allocation]) -> list[Marker]:
    return [
        Marker(at.timestamp(), label)
        for allocation in allocations
        for at, label in ((allocation.created_at, "Created"), (allocation.ended_at, "Ended"))
        if at
    ]


@operator_page
def session_page(request: HttpRequest, id: str) -> HttpResponse:
    session = find_session(id)
    (row,) = session_rows([session], live=is_refresh(request))
    span = _span(request, row)
    newest = session.allocations.select_related("node").order_by(F("created_at").desc())
    allocations = list(newest[:RECENT_ALLOCATIONS])
    hosted = session.mode == Session.Mode.HOSTED
    context = {
        "session": session,
        "row": row,
        "span": span,
        "metadata": sorted(session.metadata.items()),
        "allocations": allocations,
        "charts": _charts(session, span, _markers(allocations)) if hosted else [],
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
