"""Refusals that any layer may raise. The API turns them into its envelope, the Console into a message."""

from typing import Any


class ApiError(Exception):
    status = 500
    code: str | None = "internal_error"

    def __init__(self, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.param = param

    def envelope(self) -> dict[str, Any]:
        named = {404: "not_found_error", 409: "conflict_error"}
        kind = "server_error" if self.status >= 500 else named.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "code": self.code, "param": self.param}}

    def flat(self) -> dict[str, Any]:
        """The shape of errors under `/api`."""
        body = {"error": self.code, "code": self.code, "message": self.message}
        return body | {"param": self.param} if self.param else body


class Invalid(ApiError):
    status, code = 400, "invalid_request"


class Unauthorized(ApiError):
    status, code = 401, "invalid_api_key"


class Forbidden(ApiError):
    status, code = 403, "insufficient_scope"


class NotFound(ApiError):
    status, code = 404, "not_found_error"


class Conflict(ApiError):
    status, code = 409, "conflict"


class TooLarge(ApiError):
    status, code = 413, "too_large"


class Unprocessable(ApiError):
    status, code = 422, "unprocessable"


class TooMany(ApiError):
    status, code = 429, "limit_reached"


class Unavailable(ApiError):
    status, code = 503, "service_not_ready"
