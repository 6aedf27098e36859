"""The OTLP/HTTP receiver's routes. They answer as OTLP says, in the encoding of the request."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
lazy from google.rpc.status_pb2 import Status

from core.api.errors import as_api_error, error_headers
from core.api.views import ProjectView
from core.errors import ApiError
from logs.bodies import read_body
from logs.views import SearchView
from telemetry.otlp.media import JSON, PROTOBUF
lazy from telemetry.otlp import receiver, wire

# The google.rpc.Code of each HTTP status. Any other is INVALID_ARGUMENT.
CODES = {401: 16, 403: 7, 404: 5, 413: 8, 429: 8, 500: 13, 503: 14}
MEDIA = {PROTOBUF: PROTOBUF, "application/protobuf": PROTOBUF, JSON: JSON}


class Unsupported(ApiError):
    status, code = 415, "unsupported_media_type"


def otlp_schema(summary: str) -> Any:
    bodies: dict[str, Any] = {PROTOBUF: OpenApiTypes.BINARY, JSON: OpenApiTypes.OBJECT}
    responses = {(status, media): body for status in (200, "default") for media, body in bodies.items()}
    return extend_schema(summary=summary, request=bodies, responses=responses)


class OtlpView(ProjectView):
    def media(self) -> str | None:
        return MEDIA.get(self.request.content_type.partition(";")[0].strip().lower())

    def check_permissions(self, request: Request) -> None:
        # The receiver ties all that such a token sends to its session.
        self.takes_session_tokens = request.method == "POST"
        super().check_permissions(request)

    def receive(self, signal: str) -> HttpResponse:
        if (media := self.media()) is None:
            raise Unsupported(f"Set Content-Type to {PROTOBUF} or {JSON}. gRPC is not served.")
        answer = getattr(receiver, f"receive_{signal}")(self.key, read_body(self.request), media)
        return HttpResponse(wire.serialize(answer, media), content_type=media)

    def handle_exception(self, exception: Exception) -> Any:
        if self.request.method != "POST":
            return super().handle_exception(exception)
        error, media = as_api_error(exception), self.media() or JSON
        body = wire.serialize(Status(code=CODES.get(error.status, 3), message=error.message), media)
        return HttpResponse(body, status=error.status, content_type=media, headers=error_headers(error))


class LogsView(OtlpView, SearchView):
    @otlp_schema("Receive OTLP logs")
    def post(self, request: Request) -> HttpResponse:
        return self.receive("logs")


class TracesView(OtlpView):
    @otlp_schema("Receive OTLP traces")
    def post(self, request: Request) -> HttpResponse:
        return self.receive("traces")


class MetricsView(OtlpView):
    @otlp_schema("Answer OTLP metrics, which are not stored")
    def post(self, request: Request) -> HttpResponse:
        return self.receive("metrics")
