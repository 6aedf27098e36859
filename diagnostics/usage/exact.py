"""`GET /v1/usage`."""

from datetime import datetime
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.http import HttpResponse, QueryDict
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import ProjectView, validated
from core.errors import Forbidden, Invalid
from core.lookups import by_id
from core.models import Key
from diagnostics.api import Word
from diagnostics.times import EARLIEST, LATEST, find_zone, parse_time
from diagnostics.usage import totals
from diagnostics.usage.shapes import (
    GROUPINGS,
    ExactSumsSerializer,
    as_csv,
    exact_sums,
    group_serializers,
    rows,
)


class UsageQuery(serializers.Serializer):
    since = serializers.CharField(
        required=False, help_text="Receipts from this ISO time or date; without an offset, in `timezone`."
    )
    until = serializers.CharField(required=False, help_text="Receipts before this ISO time or date.")
    timezone = serializers.CharField(default="UTC", help_text="The IANA zone whose calendar days are used.")
    agentId = serializers.CharField(required=False)
    provider = serializers.CharField(required=False)
    model = serializers.CharField(required=False)
    userId = serializers.CharField(required=False, help_text="Another user's needs the admin scope.")
    sessionId = serializers.UUIDField(required=False)
    format = Word(["json", "csv"], required=False, help_text="`Accept: text/csv` also gives CSV.")
    by = Word(list(GROUPINGS), default="date", help_text="The breakdown that the CSV holds.")


def parse_query(query: QueryDict) -> dict[str, Any]:
    """A misspelt or repeated filter is refused: ignoring it would give a wrong sum that looks right."""
    known = UsageQuery().fields
    for name, values in query.lists():
        if name not in known:
            raise Invalid(f"{name}: No such parameter. There are {', '.join(known)}.", param=name)
        if len(values) > 1:
            raise Invalid(f"{name}: Give it once.", param=name)
    asked = dict(validated(UsageQuery, query.dict()))
    asked["timezone"] = zone = find_zone(asked["timezone"])
    if zone is None:
        raise Invalid("timezone: Give an IANA name, such as America/Toronto.", param="timezone")
    asked["since"] = _time(asked, "since", zone) or EARLIEST
    asked["until"] = _time(asked, "until", zone) or LATEST
    if asked["since"] > asked["until"]:
        raise Invalid("until: It must not be before since.", param="until")
    return asked


def _time(asked: dict[str, Any], name: str, zone: ZoneInfo) -> datetime | None:
    if name not in asked:
        return None
    if moment := parse_time(asked[name], zone):
        return moment
    raise Invalid(f"{name}: Give an ISO 8601 date or time, such as 2026-10-01T00:00:00Z.", param=name)


def usage_filter(project_id: UUID | None, asked: dict[str, Any]) -> totals.UsageFilter:
    return totals.UsageFilter(
        project_id=project_id,
        since=asked["since"],
        until=asked["until"],
        user_id=asked.get("userId"),
        agent_id=asked.get("agentId"),
        provider=asked.get("provider"),
        model=asked.get("model"),
        session_id=asked.get("sessionId"),
    )


def csv_response(found: totals.Breakdown, by: str) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="usage-by-{by}.csv"'}
    return HttpResponse(as_csv(found, GROUPINGS[by]), "text/csv; charset=utf-8", headers=headers)


class ExactUsage(ProjectView):
    @extend_schema(
        summary="Sum usage exactly",
        description="An admin key sees all of the project's users, and any other key its own user.",
        parameters=[UsageQuery],
        responses={
            200: inline_serializer(
                "ExactUsage",
                {
                    "timezone": serializers.CharField(),
                    **group_serializers("Usage", ExactSumsSerializer, GROUPINGS.values()),
                },
            ),
            (200, "text/csv"): str,
        },
    )
    def get(self, request: Request) -> HttpResponse:
        asked = parse_query(request.query_params)
        if not self.key.allows(Key.Scope.ADMIN):
            if asked.get("userId", self.key.user_id) != self.key.user_id:
                raise Forbidden("Another user's usage needs a key with the admin scope.", param="userId")
            asked["userId"] = self.key.user_id
        if "sessionId" in asked:
            by_id(self.project.sessions.all(), asked["sessionId"], param="sessionId")
        found = totals.breakdown(usage_filter(self.project.id, asked), asked["timezone"])
        if asked.get("format", "csv" if "text/csv" in request.headers.get("Accept", "") else "") == "csv":
            return csv_response(found, asked["by"])
        groups = {grouping.field: rows(found, grouping, exact_sums) for grouping in GROUPINGS.values()}
        return Response({"timezone": asked["timezone"].key, "total": exact_sums(found.total), **groups})
