"""Figures as people read them. Unknown is a dash, never zero."""

from collections.abc import Callable
from decimal import Decimal
from functools import wraps
from typing import Any

UNKNOWN = "—"


def _or_unknown(format: Callable[[float], str]) -> Callable[[Any], str]:
    @wraps(format)
    def formatted(value: Any) -> str:
        # A template passes an empty string for what is missing.
        return UNKNOWN if value is None or value == "" else format(float(value))

    return formatted


def _digits(value: float) -> str:
    """About three of them, with no trailing zeros."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 10 else 2}f}".rstrip("0").rstrip(".")


def _scaled(value: float, base: int, suffixes: list[str]) -> str:
    power = 0
    while round(abs(value)) >= base and power < len(suffixes) - 1:
        value, power = value / base, power + 1
    return _digits(value) + suffixes[power]


@_or_unknown
def size(value: float) -> str:
    return _scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"])


@_or_unknown
def count(value: float) -> str:
    return f"{value:,.0f}"


@_or_unknown
def compact(value: float) -> str:
    return _scaled(value, 1000, ["", "K", "M", "B", "T"])


@_or_unknown
def number(value: float) -> str:
    return "<0.01" if 0 < value < 0.005 else _digits(value)


@_or_unknown
def cores(value: float) -> str:
    text = number(value)
    return f"{text} core" if text == "1" else f"{text} cores"


@_or_unknown
def percent(ratio: float) -> str:
    if 0 < ratio < 0.0005:
        return "<0.1%"
    return f"{round(ratio * 100, 1 if ratio < 0.1 else None):g}%"


@_or_unknown
def usd(value: float) -> str:
    if 0 < value < 0.00005:
        return "<$0.0001"
    return f"${value:.4f}" if 0 < value < 0.01 else f"${value:,.2f}"


@_or_unknown
def duration(seconds: float) -> str:
    whole = round(seconds)
    for large, small, names in ((86400, 3600, "d h"), (3600, 60, "h min"), (60, 1, "min s")):
        if whole >= large:
            first, second = names.split()
            rest = whole % large // small
            return f"{whole // large} {first}" + (f" {rest} {second}" if rest else "")
    return f"{whole if seconds >= 10 else _digits(seconds)} s"


@_or_unknown
def millis(value: float) -> str:
    return f"{_digits(value)} ms" if value < 1000 else duration(value / 1000)


@_or_unknown
def hours(value: float) -> str:
    """Summed time, which in days would read as a date range."""
    return f"{_digits(value)} h" if value >= 1 else duration(value * 3600)


def rate(price: Decimal) -> str:
    """Every digit of a price, as it was set."""
    return f"${price.normalize():f}"
