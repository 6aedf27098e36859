from django.http import HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from msgspec.structs import asdict
from rest_framework.request import Request
from rest_framework.response import Response

from core import lookups
from core.api.views import CoreView, ProjectView
from core.audit import Actor
from core.errors import Forbidden, Invalid
from core.models import Key, Session
from logs import bodies, catalog, deletion, ingest, openapi, policy, responses, times, usage, windows
from logs.filters import parse_time
from logs.models import Log


def _write(request: Request, rules: policy.Policy) -> Response:
    key = request.headers.get("Idempotency-Key") or None
    outcome = ingest.append_ndjson(rules, bodies.read_lines(request._request), idempotency_key=key)
    return Response(asdict(outcome) if outcome.dropped else {"accepted": outcome.accepted, "dropped": 0})


def _delete(request: Request, log: Log, actor: Actor) -> Response:
    if not (text := request.query_params.get("before")):
        raise Invalid("Give `before`: a time, or an age such as 2d.", param="before")
    if unknown := sorted(set(request.query_params) - {"before"}):
        raise Invalid("A deletion takes no filter, only `before`.", param=unknown[0])
    before = parse_time(text, "before")
    deletion.delete_before(log, before, actor=actor)
    return Response({"deleted_before": times.to_text(before)})


class AppLogView(ProjectView):
    def find_key(self, secret: str) -> Key | None:
        if self.request.method == "POST":
            key, self.rules = policy.with_key(secret, self.kwargs["app"])
        else:
            key, self.window = windows.with_key(secret, self.kwargs["app"])
        return key

    def log(self, app: str) -> Log:
        if self.window:
            return catalog.known_log(self.window.log)
        return catalog.app_log(lookups.get_app(self.project, app))

    @openapi.reads("Read or follow an app's log")
    def get(self, request: Request, app: str) -> HttpResponseBase:
        return responses.log_response(request, self.log(app), key=self.key, window=self.window)

    @openapi.writes("Write lines to an app's log")
    def post(self, request: Request, app: str) -> Response:
        return _write(request, self.rules or policy.policy_for(lookups.get_app(self.project, app)))

    @openapi.deletes("Delete an app's lines before a time")
    def delete(self, request: Request, app: str) -> Response:
        return _delete(request, self.log(app), self.actor)


class UsageView(ProjectView):
    @extend_schema(
        summary="What an app printed each day, and what became of it",
        parameters=[OpenApiParameter("days", int, description=f"Default 30, up to {usage.MAX_DAYS}.")],
        responses=openapi.LogUsage,
    )
    def get(self, request: Request, app: str) -> Response:
        days = responses.whole_number(request, "days", 1, usage.MAX_DAYS) or 30
        return Response({"data": usage.daily(catalog.app_log_by_name(self.project, app), days)})


class SearchView(ProjectView):
    @openapi.reads("Search the logs of all the project's apps", one_log=False)
    def get(self, request: Request) -> HttpResponseBase:
        return responses.project_response(request, self.project)


class OutputView(ProjectView):
    takes_session_tokens = True

    def session(self, id: str) -> Session:
        session = lookups.get_session(self.project, id)
        if self.key.session_id and (self.key.session_id != session.id or self.request.method != "POST"):
            raise Forbidden("A session's token can only write that session's data.")
        return session

    @openapi.reads("Read or follow a command's output")
    def get(self, request: Request, id: str, command: str) -> HttpResponseBase:
        return responses.log_response(
            request, catalog.command_log_to_read(self.session(id), command), key=self.key
        )

    @openapi.writes("Write a command's output")
    def post(self, request: Request, id: str, command: str) -> Response:
        return _write(request, policy.of_log(catalog.command_log(self.session(id), command)))

    @openapi.deletes("Delete a command's output before a time")
    def delete(self, request: Request, id: str, command: str) -> Response:
        return _delete(request, catalog.command_log_to_read(self.session(id), command), self.actor)


class OperatorAppLogView(CoreView):
    @openapi.reads("Read or follow an app's log, with an entry in the project's audit log")
    def get(self, request: Request, project_id: str, app: str) -> HttpResponseBase:
        log = catalog.app_log_by_name(lookups.get_project(project_id), app)
        return responses.log_response(request, log, operator=self.actor)


class OperatorOutputView(CoreView):
    @openapi.reads("Read or follow a command's output, with an entry in the project's audit log")
    def get(self, request: Request, project_id: str, session_id: str, command: str) -> HttpResponseBase:
        session = lookups.get_session(lookups.get_project(project_id), session_id)
        return responses.log_response(
            request, catalog.command_log_to_read(session, command), operator=self.actor
        )
