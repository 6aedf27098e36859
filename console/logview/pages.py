"""The pages that hold a log view. They show no line themselves: the view asks `reads` for those."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse

from console.logview.reads import command_log
from console.logview.selection import KINDS, MORE, RANGES, STREAMS, Selection, rfc3339, selection
from console.pages import chosen_project, find_app, operator_page
from console.ranges import TimeRange
from core.errors import Invalid
from core.models import App, Project, Session
from core.projects import default_project

TIMES = [("since", "Since", "2h, or 2027-01-31 09:00"), ("until", "Until", "30m, or 2027-01-31 17:00")]


def _viewer(kind: str, id: UUID, project_id: UUID, chosen: Selection, **fixed: str) -> dict[str, Any]:
    """What console/logs/viewer.html needs. `fixed` names the log, and so goes with every read of it."""

    def link(name: str, query: QueryDict | None = None, **more: str) -> str:
        return reverse(
            f"{kind}-{name}", args=[id], query={**(query.dict() if query else {}), **fixed, **more}
        )

    several = kind == "project"
    return {
        "options": {
            "lines": link("lines", chosen.query),
            "context": link("lines"),
            "trace": reverse("trace", args=[project_id, "TRACE"]),
            "highlight": chosen.highlight,
            "follow": chosen.follow and not several,
            "still": "The newest matches. Open one app to follow it." if several else "A fixed time range",
        },
        "volume": None if several else link("volume", chosen.query),
        "download": link("lines", chosen.query, download="true"),
        "project_id": project_id,
        "filtered": bool(chosen.query),
    }


def _page(request: HttpRequest, kind: str, id: UUID, project_id: UUID) -> tuple[dict[str, Any], int]:
    """A bad filter is shown beside the form, which keeps what was typed."""
    more = [(*field, request.GET.get(field[0], "")) for field in (*MORE, *TIMES)]
    context = {"kinds": KINDS, "streams": STREAMS, "more": more, "more_in_use": any(one[-1] for one in more)}
    try:
        chosen = selection(request)
    except Invalid as error:
        return context | {"problem": error.message, "span": {"choices": RANGES}}, 400
    return context | {"span": chosen.span, "viewer": _viewer(kind, id, project_id, chosen)}, 200


@operator_page
def app_page(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)
    context, status = _page(request, "app", app.id, app.project_id)
    return render(request, "console/logs/app.html", context | {"app": app}, status=status)


@operator_page
def search_page(request: HttpRequest) -> HttpResponse:
    project = chosen_project(request) or _likeliest_project()
    context, status = _page(request, "project", project.id, project.id)
    if not chosen_project(request) and Project.objects.count() > 1:
        # Opening a menu item must not put an entry in the audit log of a project that nobody chose.
        context.pop("viewer", None)
    return render(request, "console/logs/search.html", context | {"project": project}, status=status)


def _likeliest_project() -> Project:
    newest = App.objects.select_related("project").order_by("-created_at").first()
    return newest.project if newest else default_project()


def session_viewer(request: HttpRequest, session: Session, span: TimeRange) -> dict[str, Any]:
    """Until a range is chosen it shows the last lines, however old, under a histogram of the page's span."""
    command = command_log(request, session).command
    chosen = selection(request, span.choices)
    viewer = _viewer("session", session.id, session.project_id, chosen, command=command)
    bounds = {"since": rfc3339(span.start), "until": rfc3339(span.end), "command": command}
    return viewer | {
        "volume": reverse("session-volume", args=[session.id], query=chosen.query.dict() | bounds),
        "command": command,
        "commands": list(session.logs.order_by("command").values_list("command", flat=True)),
    }
