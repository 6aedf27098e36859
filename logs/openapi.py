"""How the OpenAPI document describes the log routes."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework import serializers

from logs.responses import EVENT_STREAM, NDJSON

_TIME = "An RFC 3339 time, a UTC date, or an age such as `2h`."
_FILTERS: dict[str, tuple[type, str]] = {
    "since": (str, f"{_TIME} Included."),
    "until": (str, f"{_TIME} Not included."),
    "kind": (str, "`output`, `request` or `platform`; several with commas."),
    "instance": (str, ""),
    "version": (str, ""),
    "stream": (str, "`stdout` or `stderr`."),
    "status": (str, "Such as `500`, `5xx` or `>=400`."),
    "method": (str, ""),
    "path": (str, "The whole path, or its start followed by `*`."),
    "request_id": (str, ""),
    "trace_id": (str, ""),
    "event": (str, ""),
    "contains": (str, "A literal substring of `message`, `path` or `event`."),
    "icontains": (str, "As `contains`, in either letter case."),
    "exclude": (str, "Leaves out the lines that `contains` would match."),
    "limit": (int, "Default 1,000, up to 100,000. A follow has no default."),
    "tail": (int, "The last N matches, oldest first."),
    "cursor": (str, "Resumes after the line that had this cursor."),
    "before": (str, "With `tail`: the matches before the line that had this cursor."),
    "download": (bool, "Answers as a file, with no default limit."),
}
_ONE_LOG: dict[str, tuple[type, str]] = {
    "follow": (bool, "Stays open, and sends new lines."),
    "around": (str, "The line that had this cursor, and `tail` lines on each side."),
}


class WrittenLine(serializers.Serializer):
    ts = serializers.DateTimeField(required=False)
    kind = serializers.ChoiceField(["output", "request", "platform"], required=False)
    instance = serializers.CharField(required=False, allow_blank=True)
    version = serializers.CharField(required=False, allow_blank=True)
    stream = serializers.ChoiceField(["stdout", "stderr"], required=False)
    message = serializers.CharField(required=False, allow_blank=True)
    method = serializers.CharField(required=False, allow_blank=True)
    path = serializers.CharField(required=False, allow_blank=True)
    status = serializers.IntegerField(required=False, min_value=0, max_value=999)
    duration_ms = serializers.FloatField(required=False, min_value=0)
    bytes = serializers.IntegerField(required=False, min_value=0)
    request_id = serializers.CharField(required=False, allow_blank=True)
    wake = serializers.JSONField(required=False)
    event = serializers.CharField(required=False, allow_blank=True)
    trace_id = serializers.CharField(required=False, allow_blank=True)
    span_id = serializers.CharField(required=False, allow_blank=True)
    truncated = serializers.BooleanField(required=False)
    attributes = serializers.DictField(required=False)


class LogLine(WrittenLine):
    cursor = serializers.CharField()
    app = serializers.CharField(required=False, help_text="In a search across apps.")


class BadLine(serializers.Serializer):
    line = serializers.IntegerField()
    message = serializers.CharField()


class LinesWritten(serializers.Serializer):
    accepted = serializers.IntegerField()
    dropped = serializers.IntegerField()
    reasons = serializers.DictField(child=serializers.IntegerField(), required=False)
    errors = BadLine(many=True, required=False)  # type: ignore[assignment]


class LinesDeleted(serializers.Serializer):
    deleted_before = serializers.DateTimeField()


class LogAmount(serializers.Serializer):
    lines = serializers.IntegerField()
    bytes = serializers.IntegerField()


class LogAmountByReason(LogAmount):
    reasons = serializers.DictField(child=LogAmount())


class LogUsageDay(serializers.Serializer):
    day = serializers.DateField()
    printed = LogAmount()
    kept = LogAmount()
    not_kept = LogAmountByReason()
    dropped = LogAmountByReason()


class LogUsage(serializers.Serializer):
    data = LogUsageDay(many=True)  # type: ignore[assignment]


def reads(summary: str, *, one_log: bool = True) -> Any:
    parameters = _FILTERS | (_ONE_LOG if one_log else {})
    return extend_schema(
        summary=summary,
        parameters=[
            OpenApiParameter(name, kind, description=text) for name, (kind, text) in parameters.items()
        ],
        responses={
            (200, NDJSON): OpenApiResponse(LogLine, "One JSON object on each line."),
            (200, EVENT_STREAM): OpenApiResponse(str, "One event for each line, with its cursor as `id`."),
        },
    )


def writes(summary: str) -> Any:
    return extend_schema(
        summary=summary,
        description="One JSON object on each line, plain or gzip. The answer comes after the commit.",
        parameters=[OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER)],
        request={NDJSON: WrittenLine},
        responses={200: LinesWritten},
    )


def deletes(summary: str) -> Any:
    before = OpenApiParameter("before", str, required=True, description=_TIME)
    return extend_schema(summary=summary, parameters=[before], responses={200: LinesDeleted})
