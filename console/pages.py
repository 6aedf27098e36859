"""What every Console view shares: who may see it, who may change things, and how a refusal looks."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core.paginator import Page, Paginator
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, JsonResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRefresh
from redis import RedisError
from rest_framework.exceptions import ValidationError

from core import lookups
from core.api.errors import as_api_error, error_headers
from core.audit import Actor
from core.errors import ApiError, Forbidden, Invalid
from core.models import App, Project, Session

View = Callable[..., HttpResponseBase]

ROWS_PER_PAGE = 50
HEADINGS = {
    400: "That request is not valid",
    403: "Not allowed",
    404: "Not found",
    503: "Unavailable for now",
}


def may_change(request: HttpRequest) -> bool:
    """Any operator who is not a superuser is read-only, so a new user is safe by default."""
    return request.user.is_superuser


def actor_of(request: HttpRequest) -> Actor:
    return Actor("operator", request.user.get_username())


def is_refresh(request: HttpRequest) -> bool:
    """Whether a page that is already open asks for a part of itself."""
    return "HX-Request" in request.headers


def shows_errors(view: View) -> View:
    """Turns a refusal or an outage into a page."""

    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        try:
            return view(request, **arguments)
        except (ApiError, ValidationError, OperationalError, InterfaceError, RedisError) as exception:
            error = as_api_error(exception)
        if request.method == "POST" and error.status in (400, 409, 422) and _referrer(request):
            messages.error(request, error.message)
            return back(request)
        # The log view asks for this, and shows the message itself.
        if "ndjson" in request.headers.get("Accept", ""):
            return JsonResponse(error.envelope(), status=error.status, headers=error_headers(error))
        context = {"heading": HEADINGS.get(error.status, "That did not work"), "message": error.message}
        # The frame names the operator, which takes the database.
        template = "console/error.html" if error.status < 500 else "500.html"
        response = render(request, template, context, status=error.status)
        for name, value in error_headers(error).items():
            response[name] = value
        return response

    return guarded


def signed_in_page(view: View) -> View:
    """For what any operator may do, such as changing their own password. It runs in their time zone."""

    @shows_errors
    @wraps(view)
    def page(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            if is_refresh(request):
                return HttpResponseClientRefresh()
            return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")
        with timezone.override(_zone(request)):
            return view(request, **arguments)

    return page


def operator_page(view: View) -> View:
    """Any operator may GET it. Every other method is refused to a read-only one."""

    @signed_in_page
    @wraps(view)
    def page(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if request.method not in ("GET", "HEAD") and not may_change(request):
            raise Forbidden("You are a read-only operator, so you cannot change anything.")
        return view(request, **arguments)

    return page


def back(request: HttpRequest) -> HttpResponse:
    """To the page that a form was posted from."""
    return HttpResponseRedirect(_referrer(request) or "/")


def base_url(request: HttpRequest) -> str:
    """Where clients reach this server."""
    return settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")


def find_app(id: str) -> App:
    return lookups.by_id(App.objects.select_related("project__account__plan"), id)


def find_session(id: str) -> Session:
    return lookups.by_id(Session.objects.select_related("project__account__plan"), id)


def chosen_project(request: HttpRequest) -> Project | None:
    """The one that `{% project_select %}` put in the URL."""
    chosen = text_of(request, "project")
    return lookups.get_project(chosen) if chosen else None


def text_of(request: HttpRequest, name: str) -> str:
    """A query parameter, fit to go in a database query."""
    return request.GET.get(name, "").strip().replace("\0", "\ufffd")


def choice_of(request: HttpRequest, name: str, choices: Any, default: str = "") -> str:
    chosen = text_of(request, name).lower() or default
    if chosen != default and chosen not in choices:
        raise Invalid(f"`{name}` must be one of {', '.join(choices)}.", param=name)
    return chosen


def page_of(request: HttpRequest, rows: Any) -> Page:
    """For `{% pager %}`. A live list can shrink, so a page past its end is its last."""
    return Paginator(rows, ROWS_PER_PAGE).get_page(request.GET.get("page"))


def _referrer(request: HttpRequest) -> str:
    referrer = request.headers.get("Referer", "")
    return referrer if url_has_allowed_host_and_scheme(referrer, request.get_host()) else ""


def _zone(request: HttpRequest) -> ZoneInfo:
    try:
        return ZoneInfo(request.COOKIES["sandscope_zone"])
    except KeyError, ValueError, OSError:
        return ZoneInfo("UTC")
