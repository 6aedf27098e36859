"""Tokens, cost and tool calls."""

from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from console.charts import Chart, Series
from console.pages import choice_of, chosen_project, find_session, operator_page, text_of
from console.ranges import TimeRange, time_range
from core.models import Session
from diagnostics.models import Status, ToolCall
from diagnostics.usage import calls, totals
from diagnostics.usage.exact import csv_response
from diagnostics.usage.shapes import GROUPINGS
from diagnostics.usage.totals import Breakdown, Sums, UsageFilter

RANGES = ("24h", "7d", "30d", "90d", "365d")
# What the charts can be stacked by, and its column.
STACKS = {"model": "model", "agent": "agent_id", "user": "user_id"}
# A filter's parameter, and its label.
FILTERS = {
    "provider": "Provider",
    "model": "Model",
    "agentId": "Agent",
    "userId": "User",
    "sessionId": "Session",
}
MAX_SERIES = 6
MAX_ROWS = 10
MAX_CALLS = 200
# Longer charts show UTC days, which are stored ready summed.
LOCAL_DAYS_SECONDS = 31 * 86400


def _chosen(request: HttpRequest) -> tuple[UsageFilter, dict[str, Any]]:
    """The filter in the URL, and what the page needs to show it."""
    project, span = chosen_project(request), time_range(request, RANGES, "30d")
    given = {name: text for name in FILTERS if (text := text_of(request, name))}
    session = find_session(given["sessionId"]) if "sessionId" in given else None
    chosen = UsageFilter(
        project_id=project.id if project else None,
        since=span.since,
        until=span.until,
        provider=given.get("provider"),
        model=given.get("model"),
        agent_id=given.get("agentId"),
        user_id=given.get("userId"),
        session_id=session.id if session else None,
    )
    shown = given | {"sessionId": str(session)} if session else given
    chips = [(FILTERS[name], text, _link(request, **{name: None})) for name, text in shown.items()]
    return chosen, {"project": project, "span": span, "chips": chips}


def _link(request: HttpRequest, **changes: Any) -> str:
    return "?" + urlencode({name: value for name, value in (request.GET.dict() | changes).items() if value})


@operator_page
def usage_page(request: HttpRequest) -> HttpResponse:
    chosen, context = _chosen(request)
    stack = choice_of(request, "stack", STACKS, "model")
    found = totals.breakdown(chosen, None, max_sessions=MAX_ROWS)
    context |= {
        "total": found.total,
        "input_tokens": found.total.tokens - found.total.output_tokens,
        "stack": stack,
        "stacks": STACKS,
        "charts": _charts(chosen, context["span"], stack) if found.total.queries else [],
        "tables": _tables(request, found),
    }
    return render(request, "console/agents/usage.html", context)


@operator_page
def download(request: HttpRequest) -> HttpResponse:
    found = totals.breakdown(_chosen(request)[0], timezone.get_current_timezone())
    return csv_response(found, choice_of(request, "by", GROUPINGS, "date"))


def _edges(span: TimeRange) -> tuple[list[datetime], timedelta]:
    """The starts of days, or of hours or quarters in a short range."""
    zone = UTC if span.seconds > LOCAL_DAYS_SECONDS else None
    start = timezone.localtime(span.since, zone).replace(minute=0, second=0, microsecond=0)
    if span.seconds > 3 * 86400:
        # Days are added on the wall clock, and hours in UTC, so both are right when the clocks change.
        start, step = start.replace(hour=0), timedelta(days=1)
    else:
        start, step = start.astimezone(UTC), timedelta(minutes=60 if span.seconds > 6 * 3600 else 15)
    return [start + step * number for number in range((span.until - start) // step + 2)], step


def _charts(chosen: UsageFilter, span: TimeRange, stack: str) -> list[Chart]:
    edges, step = _edges(span)
    found = totals.over_time(chosen, edges, STACKS[stack])
    weights: dict[str, int] = defaultdict(int)
    for (_, name), sums in found.items():
        weights[name] += sums.tokens
    # The same names in the same order give both charts the same colours.
    names = sorted(weights, key=lambda name: -weights[name])
    named = names if len(names) <= MAX_SERIES else names[: MAX_SERIES - 1]
    colors: list[Any] = ["teal", "violet", "blue", "amber", "pink", "green"]

    def chart(title: str, unit: Any, measure: Callable[[Sums], Any]) -> Chart:
        values: dict[str | None, dict[float, Any]] = defaultdict(lambda: defaultdict(int))
        for (edge, name), sums in found.items():
            if (value := measure(sums)) is not None:
                values[name if name in named else None][edge.timestamp()] += value
        series = [
            Series(name, values[name], "bars", color) for name, color in zip(named, colors, strict=False)
        ]
        return Chart(
            title=f"{title} by {stack}",
            unit=unit,
            start=edges[0].timestamp(),
            end=next(edge for edge in edges if edge >= span.until).timestamp(),
            step=step.total_seconds(),
            series=[*series, Series("Others", values[None], "bars", "grey")],
            utc=span.seconds > LOCAL_DAYS_SECONDS,
        )

    charts = [chart("Tokens", "count", lambda sums: sums.tokens)]
    costs = [
        chart("Recorded cost", "usd", lambda sums: sums.recorded),
        chart("Estimated cost", "usd", lambda sums: sums.estimated),
    ]
    return charts + [one for one in costs if one.shown]


def _tables(request: HttpRequest, found: Breakdown) -> list[dict[str, Any]]:
    sessions = _session_names([id for (id,) in found.by_session])
    tables = []
    for name in ("model", "agent", "user", "session"):
        grouping = GROUPINGS[name]
        groups = grouping.of(found)
        rows = [
            {
                "name": sessions.get(key[0], "No session") if name == "session" else key[-1],
                "note": key[0] if name == "model" else "",
                "link": key[0] and _link(request, **dict(zip(grouping.keys, key, strict=True))),
                "session_id": key[0] if name == "session" else None,
                "sums": sums,
            }
            for key, sums in islice(groups.items(), MAX_ROWS)
        ]
        more = found.more_sessions if name == "session" else len(groups) - len(rows)
        tables.append({"name": name, "rows": rows, "more": more})
    return tables


def _session_names(ids: list[UUID | None]) -> dict[UUID | None, str]:
    return {session.id: str(session) for session in Session.objects.filter(id__in=set(filter(None, ids)))}


@operator_page
def calls_page(request: HttpRequest) -> HttpResponse:
    chosen, context = _chosen(request)
    status = choice_of(request, "status", (Status.WARNING, Status.ERROR))
    equal = {
        "project_id": chosen.project_id,
        "user_id": chosen.user_id,
        "run__agent_id": chosen.agent_id,
        "run__session_id": chosen.session_id,
        "tool_name__icontains": text_of(request, "tool"),
    }
    matching = ToolCall.objects.filter(
        at__gte=chosen.since, at__lt=chosen.until, **{name: value for name, value in equal.items() if value}
    )
    latest = (
        calls.latest_with_status(matching, status, MAX_CALLS) if status else calls.latest(matching, MAX_CALLS)
    )
    sessions = _session_names([call.session_id for call in latest])
    context |= {
        # A call has no model.
        "chips": [chip for chip in context["chips"] if chip[0] not in ("Provider", "Model")],
        "calls": [(call, sessions.get(call.session_id)) for call in latest],
        "full": len(latest) == MAX_CALLS,
        "status": status,
    }
    return render(request, "console/agents/calls.html", context)
