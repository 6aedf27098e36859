"""Template filters: figures and times as people read them. `{% load console %}` brings them."""

import shlex
from datetime import UTC, datetime

from django import template
from django.template.defaultfilters import pluralize
from django.utils import timezone
from django.utils.html import format_html

from console import units
from telemetry.models import Figures

register = template.Library()

for _name in (
    "size",
    "count",
    "compact",
    "number",
    "cores",
    "percent",
    "usd",
    "rate",
    "duration",
    "hours",
    "millis",
):
    register.filter(_name, getattr(units, _name))


def _moment(value: datetime | float | str) -> datetime:
    if isinstance(value, str):
        return datetime.fromisoformat(value)
    return value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)


@register.filter
def when(value: datetime | float | str | None) -> str:
    """A datetime, Unix seconds or RFC 3339 text, in the reader's time zone."""
    if not value:
        return units.UNKNOWN
    moment = timezone.localtime(_moment(value))
    text = f"{moment:%b} {moment.day}, {moment:%H:%M:%S %Z}"
    return format_html('<time datetime="{}" data-local="text">{}</time>', moment.isoformat(), text)


@register.filter
def ago(value: datetime | float | str | None) -> str:
    if not value:
        return units.UNKNOWN
    moment = _moment(value)
    seconds = round((timezone.now() - moment).total_seconds())
    span = " ".join(units.duration(abs(seconds)).split()[:2])
    text = "just now" if abs(seconds) < 5 else f"{span} ago" if seconds > 0 else f"in {span}"
    return format_html('<time datetime="{}" data-local="title">{}</time>', moment.isoformat(), text)


@register.filter
def of(used: str, limit: str) -> str:
    """`768 MiB of 2 GiB`, or only the first where either is unknown."""
    return used if units.UNKNOWN in (used, limit) else f"{used} of {limit}"


@register.filter
def prefixed(figure: str, words: str) -> str:
    return "" if figure == units.UNKNOWN else f"{words} {figure}"


@register.filter
def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{pluralize(number)}"


@register.filter
def cpu_in_use(figures: Figures | None) -> str:
    if not figures or figures.cpu_ratio is None:
        return units.cores(figures and figures.cpu_cores)
    return of(units.percent(figures.cpu_ratio), units.cores(figures.capacity_cores))


@register.filter
def memory_in_use(figures: Figures | None) -> str:
    return (
        of(units.size(figures.memory_bytes), units.size(figures.memory_limit_bytes))
        if figures
        else units.UNKNOWN
    )


@register.filter
def shell(word: str) -> str:
    """One word of a command that the reader will paste."""
    return shlex.quote(word)
