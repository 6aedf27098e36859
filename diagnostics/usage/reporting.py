"""`POST /api/runs`."""

import json
import math
from decimal import Decimal
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import validated
from core.errors import Forbidden, Invalid
from diagnostics.api import AgentView, Moment, Word
from diagnostics.models import MAX_AGENT, MAX_ID, MAX_MODEL, MAX_PROVIDER, Status
from diagnostics.usage import runs
from diagnostics.usage.reports import (
    MAX_COST_USD,
    MAX_DURATION_MS,
    MAX_TOKENS,
    CallReport,
    ReceiptReport,
    RunReport,
    Usage,
)

# A longer run is sent in parts, which merge.
MAX_ITEMS = 10_000
OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}


class Amount(serializers.FloatField):
    def __init__(self, most: int) -> None:
        super().__init__(min_value=0, max_value=most, **OPTIONAL)

    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool) or not math.isfinite(amount := super().to_internal_value(data)):
            self.fail("invalid")
        return amount


def _count() -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=MAX_TOKENS, **OPTIONAL)


class Reported(serializers.Serializer):
    """Ignores a sender's own fields, but not one of ours spelt another way: its value would be lost."""

    def to_internal_value(self, data: Any) -> Any:
        for given in data.keys() - self.fields.keys() if isinstance(data, dict) else ():
            for name in self.fields.keys() - data.keys():
                if name.lower() == given.lower().replace("_", ""):
                    raise serializers.ValidationError({given: [f"Write it as {name}."]})
        return super().to_internal_value(data)


class ReceiptUsageSerializer(Reported):
    inputTokens = _count()
    outputTokens = _count()
    cacheReadTokens = _count()
    cacheWriteTokens = _count()
    costUsd = Amount(MAX_COST_USD)


class ToolCallSerializer(Reported):
    id = serializers.CharField(max_length=MAX_ID, trim_whitespace=False)
    timestamp = Moment(**OPTIONAL, help_text="By default, the receipt's time.")
    toolName = serializers.CharField(max_length=MAX_ID)
    status = Word(Status.values, **OPTIONAL)
    durationMs = Amount(MAX_DURATION_MS)


class ReceiptSerializer(Reported):
    id = serializers.CharField(max_length=MAX_ID, trim_whitespace=False)
    at = Moment()
    provider = serializers.CharField(max_length=MAX_PROVIDER)
    model = serializers.CharField(max_length=MAX_MODEL)
    status = Word(Status.values, **OPTIONAL)
    usage = ReceiptUsageSerializer(**OPTIONAL)
    toolCalls = serializers.ListSerializer(child=ToolCallSerializer(), max_length=MAX_ITEMS, **OPTIONAL)


class RunSerializer(Reported):
    id = serializers.CharField(max_length=MAX_ID, trim_whitespace=False)
    agentId = serializers.CharField(max_length=MAX_AGENT)
    startedAt = Moment()
    sessionId = serializers.UUIDField(**OPTIONAL)
    parentRunId = serializers.CharField(
        max_length=MAX_ID, trim_whitespace=False, allow_blank=True, **OPTIONAL
    )
    receipts = serializers.ListSerializer(child=ReceiptSerializer(), max_length=MAX_ITEMS, **OPTIONAL)


class StoredRunSerializer(serializers.Serializer):
    id = serializers.CharField()


class Runs(AgentView):
    takes_session_tokens = True

    @extend_schema(
        summary="Report a run, or more of one",
        request=RunSerializer,
        responses={200: StoredRunSerializer, 201: StoredRunSerializer},
    )
    def post(self, request: Request) -> Response:
        report = _report(validated(RunSerializer, _document(request)))
        if self.key.session_id and report.session_id not in (None, self.key.session_id):
            raise Forbidden("sessionId: A session's token writes only its own session.", param="sessionId")
        if report.parent_id == report.id:
            raise Invalid("parentRunId: A run cannot be its own parent.", param="parentRunId")
        report.session_id = report.session_id or self.key.session_id
        created = runs.record(self.key, [report])
        return Response({"id": report.id}, status=201 if created else 200)


def _document(request: Request) -> Any:
    """Unlike the usual parser, this reads `NaN` and `1e999`, so that the refusal can name their field."""
    try:
        return json.loads(request.body)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"The body is not valid JSON: {error}") from None


def _report(run: dict[str, Any]) -> RunReport:
    receipts = run.get("receipts") or []
    return RunReport(
        id=run["id"],
        agent_id=run["agentId"],
        started_at=run["startedAt"],
        session_id=run.get("sessionId"),
        parent_id=run.get("parentRunId"),
        receipts=[
            ReceiptReport(
                id=receipt["id"],
                at=receipt["at"],
                provider=receipt["provider"],
                model=receipt["model"],
                status=receipt.get("status"),
                usage=_usage(receipt.get("usage") or {}),
            )
            for receipt in receipts
        ],
        calls=[
            CallReport(
                id=call["id"],
                at=call.get("timestamp"),
                tool_name=call["toolName"],
                status=call.get("status"),
                duration_ms=call.get("durationMs"),
                receipt_id=receipt["id"],
            )
            for receipt in receipts
            for call in receipt.get("toolCalls") or []
        ],
    )


def _usage(usage: dict[str, Any]) -> Usage | None:
    if all(value is None for value in usage.values()):
        return None
    return Usage(
        input_tokens=usage.get("inputTokens") or 0,
        output_tokens=usage.get("outputTokens") or 0,
        cache_read_tokens=usage.get("cacheReadTokens") or 0,
        cache_write_tokens=usage.get("cacheWriteTokens") or 0,
        cost_usd=None if usage.get("costUsd") is None else Decimal(str(usage["costUsd"])),
    )
