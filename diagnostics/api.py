"""What the `/api` routes share."""

from typing import Any

from rest_framework import serializers
from rest_framework.request import Request

from core.api.views import ProjectView
from core.errors import ApiError
from diagnostics.times import EARLIEST, LATEST

TOKEN_HEADER = "X-Agent-Service-Token"


class AgentView(ProjectView):
    """An `/api` route. The key's project is the instance, and its user the trusted user."""

    security = "AgentToken"

    def secret(self, request: Request) -> str:
        return request.headers.get(TOKEN_HEADER, "").strip()

    def error_body(self, error: ApiError) -> Any:
        if error.status == 401:
            return {"error": "unauthorized", "message": f"Send a live project key as {TOKEN_HEADER}."}
        return error.flat()


class Word(serializers.ChoiceField):
    """One of a few words, in any letter case."""

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(data.strip().lower() if isinstance(data, str) else data)


class Moment(serializers.DateTimeField):
    def to_internal_value(self, value: Any) -> Any:
        moment = super().to_internal_value(value)
        if not EARLIEST <= moment < LATEST:
            raise serializers.ValidationError(f"Give a time from {EARLIEST.year} to {LATEST.year - 1}.")
        return moment
