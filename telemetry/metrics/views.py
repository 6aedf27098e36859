"""`GET /v1/apps/{app}/metrics`."""

from datetime import UTC, datetime

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import lookups
from core.api.views import ProjectView
from core.errors import Invalid
from logs.filters import parse_time
from telemetry.metrics import series

TIME_HELP = "RFC 3339, a date, or an age such as `6h`."


class MetricsPointSerializer(serializers.Serializer):
    start = serializers.DateTimeField()
    requests = serializers.DictField(child=serializers.IntegerField(), help_text="By status class: `2xx`.")
    p50_ms = serializers.FloatField(allow_null=True)
    p99_ms = serializers.FloatField(allow_null=True)
    instances_running = serializers.IntegerField()
    instances_stopped = serializers.IntegerField()
    in_flight = serializers.IntegerField(help_text="The most requests in progress at once.")
    wakes = serializers.IntegerField()
    instances_made = serializers.IntegerField()
    cpu_cores = serializers.FloatField(allow_null=True)
    memory_bytes = serializers.IntegerField(allow_null=True)


class MetricsSerializer(serializers.Serializer):
    by = serializers.ChoiceField(list(series.WIDTHS))
    points = MetricsPointSerializer(many=True)


def _moment(request: Request, name: str) -> datetime | None:
    text = request.query_params.get(name, "").strip()
    return datetime.fromtimestamp(parse_time(text, name) / 1e9, UTC) if text else None


class MetricsView(ProjectView):
    @extend_schema(
        summary="Read an app's metrics",
        parameters=[
            OpenApiParameter("from", str, description=TIME_HELP),
            OpenApiParameter("to", str, description=TIME_HELP),
            OpenApiParameter("by", str, enum=list(series.WIDTHS)),
        ],
        responses=MetricsSerializer,
    )
    def get(self, request: Request, app: str) -> Response:
        found = lookups.get_app(self.project, app)
        by = request.query_params.get("by", "").strip().lower() or None
        if by and by not in series.WIDTHS:
            raise Invalid("`by` must be minute or hour.", param="by")
        since, until = _moment(request, "from"), _moment(request, "to")
        return Response(series.app_metrics(found, since=since, until=until, by=by))
