"""`GET /v1/traces/{trace_id}`."""

from datetime import UTC, datetime
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import ProjectView
from core.models import Project
from telemetry.traces import store
from telemetry.traces.records import SPAN_KINDS, SPAN_STATUSES, Scope, SpanRecord


class SpanEventSerializer(serializers.Serializer):
    name = serializers.CharField()
    time = serializers.DateTimeField()
    attributes = serializers.DictField()


class SpanLinkSerializer(serializers.Serializer):
    trace_id = serializers.CharField()
    span_id = serializers.CharField()
    attributes = serializers.DictField()


class SpanScopeSerializer(serializers.Serializer):
    name = serializers.CharField()
    version = serializers.CharField()


class SpanSerializer(serializers.Serializer):
    trace_id = serializers.CharField()
    span_id = serializers.CharField()
    parent_span_id = serializers.CharField(allow_null=True)
    trace_state = serializers.CharField(allow_null=True)
    name = serializers.CharField()
    kind = serializers.ChoiceField(SPAN_KINDS)
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    duration_ms = serializers.FloatField()
    status = serializers.ChoiceField(SPAN_STATUSES)
    status_message = serializers.CharField(allow_null=True)
    app = serializers.CharField()
    session_id = serializers.UUIDField(allow_null=True)
    scope = SpanScopeSerializer()
    resource = serializers.DictField()
    attributes = serializers.DictField()
    events = SpanEventSerializer(many=True)
    links = SpanLinkSerializer(many=True)


class TraceSerializer(serializers.Serializer):
    trace_id = serializers.CharField()
    spans = SpanSerializer(many=True)
    truncated = serializers.BooleanField(help_text=f"It has more than {store.MAX_TRACE_SPANS:,} spans.")


def describe_trace(project: Project, trace_id: str) -> dict[str, Any]:
    spans, truncated = store.read_trace(project, trace_id)
    names = dict(project.apps.filter(id__in={span.app_id for span in spans}).values_list("id", "name"))
    described = [_describe(span, names[span.app_id]) for span in spans if span.app_id in names]
    return {"trace_id": trace_id.lower(), "spans": described, "truncated": truncated}


def _describe(span: SpanRecord, app: str) -> dict[str, Any]:
    scope = span.scope or Scope()
    return {
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_span_id or None,
        "trace_state": span.trace_state or None,
        "name": span.name,
        "kind": SPAN_KINDS[span.kind if 0 <= span.kind < len(SPAN_KINDS) else 0],
        "start": _time(span.start_ns),
        "end": _time(span.end_ns),
        "duration_ms": (span.end_ns - span.start_ns) / 1e6,
        "status": SPAN_STATUSES[span.status if 0 <= span.status < len(SPAN_STATUSES) else 0],
        "status_message": span.status_message or None,
        "app": app,
        "session_id": span.session_id,
        "scope": {"name": scope.name, "version": scope.version},
        "resource": span.resource,
        "attributes": span.attributes,
        "events": [
            {"name": event.name, "time": _time(event.time_ns), "attributes": event.attributes}
            for event in span.events
        ],
        "links": [
            {"trace_id": link.trace_id, "span_id": link.span_id, "attributes": link.attributes}
            for link in span.links
        ],
    }


def _time(unix_ns: int) -> str:
    seconds, nanoseconds = divmod(unix_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z"


class TraceView(ProjectView):
    @extend_schema(summary="Read a trace", responses=TraceSerializer)
    def get(self, request: Request, trace_id: str) -> Response:
        return Response(describe_trace(self.project, trace_id))
