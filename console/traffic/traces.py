"""The lists of traces, and one trace's waterfall."""

import re
from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages import choice_of, chosen_project, find_app, operator_page, text_of
from console.traffic import search, waterfall
from core import lookups
from core.errors import Invalid, NotFound
from core.models import App
from telemetry.traces import store
from telemetry.traces.models import Span

SLOWER_THAN_MS = {"100ms": 100, "1s": 1000, "10s": 10_000}
SPANS_PER_PAGE = 300


def _apps(ids: set[UUID]) -> dict[UUID, App]:
    return App.objects.select_related("project").in_bulk(ids)


def _listing(request: HttpRequest, scope: QuerySet[Span]) -> dict[str, Any]:
    words, before = text_of(request, "q").lower(), text_of(request, "before")
    only_failed = choice_of(request, "status", ["error"])
    slower = choice_of(request, "slower", SLOWER_THAN_MS)
    if before and not re.fullmatch("[0-9]{1,18}", before):
        raise Invalid("`before` must come from this page's own link.", param="before")
    filtered = bool(words or only_failed or slower)
    if re.fullmatch("[0-9a-f]{32}", words):
        scope, words = scope.filter(trace_id=bytes.fromhex(words)), ""

    def wanted(summary: search.Summary) -> bool:
        slow_enough = summary.duration_ms >= SLOWER_THAN_MS.get(slower, 0)
        return slow_enough and words in summary.title.lower() and bool(summary.errors or not only_failed)

    found, older = search.find(scope, wanted, int(before) if before else None)
    apps = _apps({summary.root.app_id for summary in found})
    return {
        "rows": [(summary, apps[summary.root.app_id]) for summary in found if summary.root.app_id in apps],
        "longest_ms": max((summary.duration_ms for summary in found), default=0) or 1,
        "older": older,
        "before": before,
        "filtered": filtered,
        "only_failed": only_failed,
        "slower": slower,
        "slower_choices": SLOWER_THAN_MS,
    }


@operator_page
def all_traces(request: HttpRequest) -> HttpResponse:
    project = chosen_project(request)
    scope = project.spans.all() if project else Span.objects.all()
    return render(request, "console/traffic/traces.html", {"project": project, **_listing(request, scope)})


@operator_page
def app_traces(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)
    return render(
        request, "console/traffic/app_traces.html", {"app": app, **_listing(request, app.spans.all())}
    )


@operator_page
def trace(request: HttpRequest, project_id: str, trace_id: str) -> HttpResponse:
    project = lookups.get_project(project_id)
    context: dict[str, Any] = {"project": project, "trace_id": trace_id.lower()}
    try:
        spans, context["truncated"] = store.read_trace(project, trace_id)
    except NotFound:
        # Lines name their trace whether or not it was sampled, so this is a common place to arrive.
        return render(request, "console/traffic/trace.html", context, status=404)
    summary, apps = search.summarize(project.id, spans), _apps({span.app_id for span in spans})
    page = Paginator(waterfall.rows(spans), SPANS_PER_PAGE).get_page(request.GET.get("page"))
    context |= {
        "summary": summary,
        "apps": sorted(apps.values(), key=lambda app: app.name),
        "page": page,
        "rows": [(row, apps.get(row.span.app_id)) for row in page],
        "ticks": [summary.duration_ms * share / 4 for share in range(5)],
    }
    return render(request, "console/traffic/trace.html", context)
