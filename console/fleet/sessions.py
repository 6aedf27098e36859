"""The list of sessions."""

import re
from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.fleet.ends import FAILED, OOM_KILLED
from console.fleet.rows import PROVIDERS, REASONS, SessionRow, is_fresh, session_rows
from console.pages import choice_of, chosen_project, is_refresh, operator_page, page_of, text_of
from core.lookups import get_node
from core.models import Allocation, Session
from diagnostics.reports.models import Milestone
from telemetry.models import Figures

STATES = {
    "running": "Running",
    "sleeping": "Sleeping",
    "ended": "Ended",
    "oom": "OOM killed",
    "failed": "Failed",
    "unreadable": "Cannot be read",
}
FIGURE_SORTS = {"cpu": "cpu_cores", "memory": "memory_bytes"}
SORTS = [*FIGURE_SORTS, "name", "created"]


def _has(**fields: Any) -> Exists:
    return Exists(Allocation.objects.filter(session=OuterRef("id"), **fields))


def in_state(state: str) -> Q:
    running = Q(_has(state=Allocation.State.RUNNING))
    inconsistent = Q(figures__status=Figures.Status.INCONSISTENT)
    return {
        "running": running,
        "sleeping": Q(_has(state=Allocation.State.SUSPENDED)),
        "ended": Q(_has()) & ~Q(_has(ended_at=None)),
        "oom": Q(id__in=Milestone.objects.filter(OOM_KILLED).values("session")),
        "failed": Q(id__in=Milestone.objects.filter(FAILED).values("session")),
        "unreadable": inconsistent | (running & Q(figures__reason__in=REASONS)),
    }[state]


def ordered(sessions: QuerySet[Session], sort: str) -> QuerySet[Session]:
    """With no sort given, those that have not ended come first."""
    first: list[Any] = []
    if sort in FIGURE_SORTS:
        # Many sessions use no CPU at all, and memory then tells them apart.
        fields = dict.fromkeys([FIGURE_SORTS[sort], "memory_bytes"])
        first = [Case(When(is_fresh(), then=F(f"figures__{name}"))).desc(nulls_last=True) for name in fields]
    elif sort == "name":
        first = ["name"]
    elif not sort:
        first = [_has(ended_at=None).desc()]
    return sessions.select_related("project").defer("metadata").order_by(*first, "-created_at", "-id")


def by_figure(rows: list[SessionRow], sort: str) -> list[SessionRow]:
    """The last sweep chose the rows, but live figures may order them otherwise."""

    def figure(row: SessionRow) -> float:
        value = getattr(row.now, FIGURE_SORTS[sort], None)
        return -1 if value is None else value

    return sorted(rows, key=figure, reverse=True) if sort in FIGURE_SORTS else rows


def _matching(text: str) -> Q:
    named = Q(name__icontains=text)
    if re.fullmatch("[0-9a-f-]{4,36}", text.lower()):
        named |= Q(id__istartswith=text)
    return named | Q(id__in=Allocation.objects.filter(native_id__startswith=text).values("session"))


@operator_page
def session_list(request: HttpRequest) -> HttpResponse:
    project, sort = chosen_project(request), choice_of(request, "sort", SORTS)
    node = get_node(node_id) if (node_id := text_of(request, "node")) else None
    found = Session.objects.filter(project=project) if project else Session.objects.all()
    if node:
        found = found.filter(_has(node=node))
    if state := choice_of(request, "state", STATES):
        found = found.filter(in_state(state))
    if provider := choice_of(request, "provider", PROVIDERS):
        found = found.filter(_has(provider_type=provider))
    if text := text_of(request, "q"):
        found = found.filter(_matching(text))

    page = page_of(request, ordered(found, sort))
    rows = by_figure(session_rows(page, live=is_refresh(request)), sort)
    context = {
        "page": page,
        "rows": rows,
        "project": project,
        "node": node,
        "sort": sort,
        "states": STATES,
        "providers": PROVIDERS,
        "filtered": bool(project or node or state or provider or text),
    }
    return render(request, "console/fleet/sessions.html", context)
