"""Every way in which the Console gives out lines, or counts of them. Each is audited first."""

import time
from datetime import datetime

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

from console.charts import Chart, Series
from console.logview.streams import until_sign_out
from console.pages import actor_of, find_app, find_session, operator_page, text_of
from core.lookups import get_app, get_project
from core.models import Session
from logs import catalog, responses
from logs.filters import parse_filter
from logs.histogram import histogram
from logs.models import Log

BARS = 120


def command_log(request: HttpRequest, session: Session) -> Log:
    return catalog.command_log_to_read(session, text_of(request, "command") or catalog.MAIN_COMMAND)


def _lines(request: HttpRequest, log: Log) -> HttpResponseBase:
    return until_sign_out(request, responses.log_response(request, log, operator=actor_of(request)))


def _volume(request: HttpRequest, log: Log) -> HttpResponse:
    wanted = parse_filter(request.GET)
    responses.audit_read(actor_of(request), [log], wanted)
    asked_at, counted = time.time(), histogram(log, wanted, BARS)
    buckets = {datetime.fromisoformat(bucket["start"]).timestamp(): bucket for bucket in counted["buckets"]}
    chart = Chart(
        title="Log volume",
        unit="count",
        start=min(buckets),
        end=max(buckets) + counted["bucket_seconds"],
        step=counted["bucket_seconds"],
        series=[
            Series(
                "Other lines",
                {at: one["lines"] - one["errors"] for at, one in buckets.items()},
                "bars",
                "teal",
            ),
            Series("stderr and 5xx", {at: one["errors"] for at, one in buckets.items()}, "bars", "red"),
        ],
        zooms_on_click=True,
        counted_until=min(datetime.fromisoformat(counted["until"]).timestamp(), asked_at),
    )
    return render(request, "console/logs/volume.html", {"volume": chart})


@operator_page
def app_lines(request: HttpRequest, id: str) -> HttpResponseBase:
    return _lines(request, catalog.app_log(find_app(id)))


@operator_page
def app_volume(request: HttpRequest, id: str) -> HttpResponse:
    return _volume(request, catalog.app_log(find_app(id)))


@operator_page
def session_lines(request: HttpRequest, id: str) -> HttpResponseBase:
    return _lines(request, command_log(request, find_session(id)))


@operator_page
def session_volume(request: HttpRequest, id: str) -> HttpResponse:
    return _volume(request, command_log(request, find_session(id)))


@operator_page
def project_lines(request: HttpRequest, id: str) -> HttpResponseBase:
    """A search of its apps. With `app`, it reads that one, which is how a match gets its context."""
    project = get_project(id)
    if name := text_of(request, "app"):
        return _lines(request, catalog.app_log(get_app(project, name)))
    written = Log.objects.filter(app__project=project, head__gt=0)
    logs = list(written.select_related("app__project").only("app__name", "app__project__name"))
    return until_sign_out(request, responses.search_response(request, logs, operator=actor_of(request)))
