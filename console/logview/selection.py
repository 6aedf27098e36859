"""Which lines a page's URL asks for, in the terms of the log API."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest, QueryDict
from django.utils import timezone

from console.pages import text_of
from console.ranges import time_range
from logs.filters import parse_filter, parse_time
from logs.times import to_text

RANGES = ("15m", "1h", "6h", "24h", "7d", "all")
KINDS = {"output": "Output", "request": "Requests", "platform": "Platform"}
STREAMS = {"stdout": "stdout", "stderr": "stderr"}
# The filters behind "More filters": name, label and an example.
MORE = [
    ("exclude", "Without the text", "health"),
    ("status", "Status", "500, 5xx or >=400"),
    ("method", "Method", "POST"),
    ("path", "Path", "/checkout"),
    ("request_id", "Request id", ""),
    ("trace_id", "Trace id", ""),
    ("instance", "Instance", ""),
    ("version", "Version", ""),
    ("event", "Platform event", "instance.stopped"),
]
FILTERS = ["icontains", "contains", "kind", "stream", *(name for name, _, _ in MORE)]
SEARCHES = ("icontains", "contains", "exclude")


@dataclass(frozen=True)
class Selection:
    # For the log API.
    query: QueryDict
    # For the range picker.
    span: Any

    @property
    def follow(self) -> bool:
        return "until" not in self.query

    @property
    def highlight(self) -> dict[str, Any]:
        exact = "icontains" not in self.query
        return {"text": self.query.get("contains" if exact else "icontains", ""), "exact": exact}


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def selection(request: HttpRequest, ranges: Sequence[str] = RANGES) -> Selection:
    """Raises Invalid for a filter that the API would refuse."""
    query = QueryDict(mutable=True)
    for name in FILTERS:
        # Spaces count in a search.
        if text := request.GET.get(name, "") if name in SEARCHES else text_of(request, name):
            query[name] = text
    # The form has one search box, and a switch for letter case.
    if text_of(request, "case") and "icontains" in query:
        query["contains"] = request.GET.get("icontains", "")
        del query["icontains"]
    span: Any = {"preset": "", "choices": ranges}
    if typed := {name: text for name in ("since", "until") if (text := text_of(request, name))}:
        # An age is fixed now, so that older lines and the histogram cover the same time.
        query.update({name: to_text(parse_time(in_readers_zone(text), name)) for name, text in typed.items()})
    else:
        span = time_range(request, ranges, "all")
        if span.preset != "all":
            query["since"] = rfc3339(span.start)
        if not span.preset:
            query["until"] = rfc3339(span.end)
    parse_filter(query)
    return Selection(query, span)


def in_readers_zone(text: str) -> str:
    """A time that names no zone is the reader's. Anything else, such as `2h`, is the API's to judge."""
    with suppress(ValueError):
        if "-" in text and timezone.is_naive(moment := datetime.fromisoformat(text)):
            return timezone.make_aware(moment).isoformat()
    return text
