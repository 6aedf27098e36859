"""Turns any exception into the error envelope."""

import logging
from typing import Any

from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views import defaults
from redis import RedisError
from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.settings import api_settings

from core.errors import ApiError, Invalid, NotFound, TooLarge, Unavailable

logger = logging.getLogger(__name__)

API_PREFIXES = ("/core/", "/v1/", "/api/", "/node/")
RETRY_AFTER_SECONDS = 2


def as_api_error(exception: Exception) -> ApiError:
    match exception:
        case ApiError():
            return exception
        case exceptions.ValidationError():
            path, message = _first_problem(exception.detail)
            param = ".".join(path) or None
            return Invalid(f"{param}: {message}" if param else message, param=param)
        case exceptions.APIException():
            error = ApiError(str(exception.detail), code=exception.default_code)
            error.status = exception.status_code
            return error
        case RequestDataTooBig():
            return TooLarge("The request body is too large.")
        case SuspiciousOperation():
            return Invalid("The request is malformed or has too many parameters.")
        case OperationalError() | InterfaceError() | RedisError():
            # Storage errors can quote stored data, so only their kind is logged.
            logger.warning("Storage is unavailable (%s).", type(exception).__name__)
            return Unavailable("Storage is unavailable. Try again shortly.")
    logger.error("A request failed.", exc_info=exception)
    return ApiError("Something went wrong. The server's log has the details.")


def error_headers(error: ApiError) -> dict[str, str]:
    if error.status in (429, 503):
        return {"Retry-After": str(RETRY_AFTER_SECONDS)}
    return {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}


def handle_exception(exception: Exception, context: dict[str, Any]) -> Response:
    error = as_api_error(exception)
    return Response(context["view"].error_body(error), status=error.status, headers=error_headers(error))


def _first_problem(detail: Any) -> tuple[list[str], str]:
    if isinstance(detail, str):
        return [], str(detail)
    items = detail.items() if isinstance(detail, dict) else enumerate(detail)
    name, inner = next((name, inner) for name, inner in items if inner)
    path, message = _first_problem(inner)
    unnamed = name == api_settings.NON_FIELD_ERRORS_KEY or (isinstance(name, int) and isinstance(inner, str))
    return (path if unnamed else [str(name), *path]), message


def _outside_a_view(request: HttpRequest, error: ApiError) -> HttpResponse:
    body = error.flat() if request.path.startswith("/api/") else error.envelope()
    return JsonResponse(body, status=error.status, headers={"Cache-Control": "no-store"})


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(API_PREFIXES):
        return _outside_a_view(request, Invalid("The request is malformed, or its Host is not allowed."))
    return defaults.bad_request(request, exception)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(API_PREFIXES):
        return _outside_a_view(request, NotFound("No such route."))
    return defaults.page_not_found(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    if request.path.startswith(API_PREFIXES):
        return _outside_a_view(request, ApiError("Something went wrong. The server's log has the details."))
    return defaults.server_error(request)
