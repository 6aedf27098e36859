"""The trusted user's recent tool calls and usage summary. Their lenient rules are what clients expect."""

import re
from datetime import UTC
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.errors import Invalid
from diagnostics.api import AgentView
from diagnostics.models import Status
from diagnostics.times import EARLIEST, find_zone, iso, parse_time
from diagnostics.usage import calls, totals
from diagnostics.usage.shapes import GROUPINGS, SummarySumsSerializer, group_serializers, rows, summary_sums
from telemetry.node.protocol import MAX_SAFE_INTEGER

SUMMARY_GROUPINGS = [GROUPINGS[name] for name in ("model", "date", "agent")]


class RecentCallSerializer(serializers.Serializer):
    id = serializers.CharField()
    timestamp = serializers.DateTimeField()
    agentId = serializers.CharField()
    runId = serializers.CharField()
    toolName = serializers.CharField()
    status = serializers.ChoiceField(Status.values)
    durationMs = serializers.FloatField(help_text="0 when none was recorded.")


class RecentCalls(AgentView):
    @extend_schema(
        summary="List the user's latest tool calls",
        parameters=[
            OpenApiParameter(
                "limit", {"type": "integer", "minimum": 1, "maximum": MAX_SAFE_INTEGER}, default=30
            )
        ],
        responses=inline_serializer("RecentCalls", {"calls": RecentCallSerializer(many=True)}),
    )
    def get(self, request: Request) -> Response:
        given = request.query_params.getlist("limit", ["30"])
        digits = re.fullmatch("0*([1-9][0-9]{0,15})", given[0])
        if len(given) > 1 or not digits or int(digits[1]) > MAX_SAFE_INTEGER:
            raise Invalid("limit: Give one positive whole number, below 2^53.", param="limit")
        latest = calls.latest_of_user(self.project.id, self.key.user_id, int(digits[1]))
        return Response({"calls": [_describe(call) for call in latest]})


def _describe(call: calls.Call) -> dict[str, Any]:
    duration = call.duration_ms or 0.0
    return {
        "id": call.id,
        "timestamp": iso(call.at),
        "agentId": call.agent_id,
        "runId": call.run_id,
        "toolName": call.tool_name,
        "status": call.status,
        "durationMs": int(duration) if duration.is_integer() else duration,
    }


class UsageSummary(AgentView):
    @extend_schema(
        summary="Sum the user's recorded usage",
        parameters=[
            OpenApiParameter(
                "since", description="Runs that started from this ISO time. Ignored if invalid."
            ),
            OpenApiParameter("agentId"),
            OpenApiParameter("timezone", description="Names each UTC day by its noon here. UTC if invalid."),
        ],
        responses=inline_serializer(
            "UsageSummary", group_serializers("Summary", SummarySumsSerializer, SUMMARY_GROUPINGS)
        ),
    )
    def get(self, request: Request) -> Response:
        query = request.query_params
        chosen = totals.UsageFilter(
            project_id=self.project.id,
            user_id=self.key.user_id,
            clock="started_at",
            since=parse_time(query.get("since", "")) or EARLIEST,
            agent_id=query.get("agentId", "").replace("\0", "\ufffd") or None,
        )
        found = totals.summary(chosen, find_zone(query.get("timezone", "")) or UTC)
        groups = {grouping.field: rows(found, grouping, summary_sums) for grouping in SUMMARY_GROUPINGS}
        return Response({"total": summary_sums(found.total), **groups})
