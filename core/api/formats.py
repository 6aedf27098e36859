from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from typing import IO, Any

import msgspec
from django.conf import settings
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from core.errors import Invalid, TooLarge

# Far beyond any real body, and far below where code that walks one would run out of stack.
MAX_DEPTH = 100
TOO_DEEP = f"The JSON body is nested more than {MAX_DEPTH} levels deep."


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        body = stream.read(limit + 1)
        if len(body) > limit:
            raise TooLarge(f"A JSON body may be at most {limit // 2**20} MiB.")
        try:
            parsed = msgspec.json.decode(body.removeprefix(BOM_UTF8))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Invalid(f"The body is not valid JSON in UTF-8: {error}") from None
        except RecursionError:
            raise Invalid(TOO_DEEP) from None
        level = [parsed]
        for _ in range(MAX_DEPTH):
            level = [inner for outer in level for inner in _inside(outer) if isinstance(inner, dict | list)]
        if level:
            raise Invalid(TOO_DEEP)
        return parsed


def _inside(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self,
        data: Any,
        accepted_media_type: str | None = None,
        renderer_context: Mapping[str, Any] | None = None,
    ) -> bytes:
        return b"" if data is None else msgspec.json.encode(data)


class FirstFormat(BaseContentNegotiation):
    """Headers choose nothing, so a plain `curl -d` works and an error is always JSON."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
