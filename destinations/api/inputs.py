"""What may be said of a destination, a replay and a webhook. The Console's forms go through these too."""

import re
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.api.fields import Strict
from core.applications import APP_NAME
from core.errors import Invalid
from core.outbound import MAX_URL_LENGTH, parse_url
from destinations.models import KINDS, SIGNALS, Destination, Webhook

MAX_HEADERS = 32
MAX_HEADER_VALUE = 8192
MAX_APPS = 1000
# Sandscope sets these, or they would change where a request goes or how it is read.
RESERVED_HEADERS = {
    "connection", "content-encoding", "content-length", "content-type", "expect", "host", "te",
    "transfer-encoding", "upgrade",
}  # fmt: skip
NAME_RULE = "Use letters, digits, dots, dashes and underscores, starting with a letter or digit; at most 128."


class UrlField(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=MAX_URL_LENGTH, **options)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        text = super().run_validation(data) or ""
        try:
            return text and parse_url(text) and text
        except Invalid as error:
            raise serializers.ValidationError(error.message) from None


class WordField(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        word = data.strip().lower() if isinstance(data, str) else None
        # A line's own kind is `request`.
        word = "requests" if word == "request" else word
        if word not in self.choices:
            raise serializers.ValidationError(f"It must be one of {', '.join(self.choices)}.")
        return word


class SetField(serializers.ListField):
    def to_internal_value(self, data: Any) -> Any:
        return list(dict.fromkeys(super().to_internal_value(data)))


@extend_schema_field(
    {"oneOf": [{"type": "string", "enum": ["all"]}, {"type": "array", "items": {"type": "string"}}]}
)
class AppsField(serializers.Field):
    def to_internal_value(self, data: Any) -> list[str] | None:
        if data == "all":
            return None
        if not isinstance(data, list) or not 1 <= len(data) <= MAX_APPS:
            raise serializers.ValidationError(f'Give "all", or a list of 1 to {MAX_APPS:,} app names.')
        if not all(isinstance(name, str) and re.fullmatch(APP_NAME, name) for name in data):
            raise serializers.ValidationError(f"An app's name is not valid. {NAME_RULE}")
        return list(dict.fromkeys(data))


@extend_schema_field({"type": "object", "additionalProperties": {"type": "string"}})
class HeadersField(serializers.Field):
    """No message quotes a value, or a bad name, which is often a value in the wrong place."""

    def to_internal_value(self, data: Any) -> dict[str, str]:
        if not isinstance(data, dict) or len(data) > MAX_HEADERS:
            raise serializers.ValidationError(f"Give an object of at most {MAX_HEADERS} names and values.")
        headers: dict[str, str] = {}
        for given, value in data.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]{1,256}", name := given.strip(), re.ASCII):
                raise serializers.ValidationError("A header's name is not a valid HTTP name.")
            if name.lower() in RESERVED_HEADERS:
                raise serializers.ValidationError(f"{name} is set by Sandscope.")
            if name.lower() in map(str.lower, headers):
                raise serializers.ValidationError(f"{name} is given twice.")
            if not isinstance(value, str) or not re.fullmatch(
                f"[ -~]{{0,{MAX_HEADER_VALUE}}}", value.strip()
            ):
                raise serializers.ValidationError(
                    f"The value of {name} must be one line of at most {MAX_HEADER_VALUE:,} ASCII characters."
                )
            headers[name] = value.strip()
        return headers


def _endpoint(help_text: str) -> UrlField:
    return UrlField(required=False, allow_blank=True, allow_null=True, help_text=help_text)


class DestinationInput(Strict):
    name = serializers.RegexField(f"^{APP_NAME}$", error_messages={"invalid": NAME_RULE})
    endpoint = _endpoint("The OTLP/HTTP base URL, to which /v1/logs, /v1/metrics or /v1/traces is added.")
    logs_endpoint = _endpoint("The whole URL for logs.")
    metrics_endpoint = _endpoint("The whole URL for metrics.")
    traces_endpoint = _endpoint("The whole URL for traces.")
    headers = HeadersField(required=False, help_text="Stored encrypted, and never shown. Replaces them all.")
    signals = SetField(child=WordField(SIGNALS), required=False, allow_empty=False, max_length=10)
    kinds = SetField(child=WordField(list(KINDS)), required=False, max_length=10)
    apps = AppsField(required=False)
    protocol = WordField(Destination.Protocol.values, required=False)
    compression = WordField(Destination.Compression.values, required=False)
    temporality = WordField(Destination.Temporality.values, required=False)


class ReplayInput(Strict):
    since = serializers.CharField(help_text="By the lines' `ts`: RFC 3339, a date, or an age such as `2h`.")
    until = serializers.CharField(required=False, allow_null=True, help_text="Not included. Default: now.")


class WebhookInput(Strict):
    url = UrlField(help_text="Stored encrypted. Only its origin is shown.")
    name = serializers.CharField(required=False, allow_blank=True, max_length=200)
    format = WordField(Webhook.Format.values, required=False)
    events = SetField(
        child=serializers.RegexField(
            r"^[a-z0-9_.*]{1,64}$", error_messages={"invalid": "Give event types, such as alert.* or *."}
        ),
        required=False,
        allow_empty=False,
        max_length=50,
    )
