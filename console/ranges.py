"""A page's time range, which lives in its URL: `?range=6h`, or `?from=…&to=…` in Unix seconds."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from django.http import HttpRequest
from django.utils import timezone

from core.errors import Invalid

SECONDS = {"m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, kw_only=True)
class TimeRange:
    start: int
    end: int
    # The choice that is in force. It is empty for a fixed range, which does not move with the clock.
    preset: str
    choices: Sequence[str]

    @property
    def since(self) -> datetime:
        return datetime.fromtimestamp(self.start, UTC)

    @property
    def until(self) -> datetime:
        return datetime.fromtimestamp(self.end, UTC)

    @property
    def seconds(self) -> int:
        return self.end - self.start


def seconds_in(preset: str) -> int:
    if preset == "all":
        return math.ceil(timezone.now().timestamp())
    return int(preset[:-1]) * SECONDS[preset[-1]]


def time_range(
    request: HttpRequest, choices: Sequence[str] = ("15m", "1h", "6h", "24h"), default: str = "1h"
) -> TimeRange:
    """The last choice is the longest that a fixed range may be."""
    if "from" in request.GET or "to" in request.GET:
        start, end = _moment(request, "from"), _moment(request, "to")
        if end <= start:
            raise Invalid("`to` must be after `from`.", param="to")
        # An hour more allows for a day on which the clocks change.
        if choices[-1] != "all" and end - start > seconds_in(choices[-1]) + 3600:
            raise Invalid(f"`to` may be at most {choices[-1]} after `from`.", param="to")
        return TimeRange(start=start, end=end, preset="", choices=choices)
    preset = request.GET.get("range", "").strip().lower() or default
    if preset not in (*choices, default):
        raise Invalid(f"`range` must be one of {', '.join(choices)}.", param="range")
    end = math.ceil(timezone.now().timestamp())
    return TimeRange(start=end - seconds_in(preset), end=end, preset=preset, choices=choices)


def _moment(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "").strip()
    if not re.fullmatch("[0-9]{1,10}", text):
        raise Invalid(f"`{name}` must be a time in Unix seconds.", param=name)
    return int(text)
