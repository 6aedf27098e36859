"""Reads attributes, whose numbers may come as strings. Each function takes the first name that is there."""

from decimal import Decimal, InvalidOperation
from typing import Any

from core.errors import Invalid
from diagnostics.models import MAX_ID
from diagnostics.usage.reports import MAX_COST_USD, MAX_TOKENS, Usage
from telemetry.traces.records import Attributes

# How senders write that they have no value.
ABSENT = (None, "", "undefined", "null", "None")


def _first(attributes: Attributes, names: tuple[str, ...]) -> tuple[str, Any]:
    return next(
        ((name, attributes[name]) for name in names if attributes.get(name) not in ABSENT), ("", None)
    )


def text(attributes: Attributes, *names: str, most: int = MAX_ID) -> str:
    _, value = _first(attributes, names)
    return "" if value is None else fit(str(value), most)


def fit(value: str, most: int = MAX_ID) -> str:
    return value.strip()[:most].replace("\0", "\ufffd")


def amount(attributes: Attributes, *names: str, most: int, whole: bool = False) -> Decimal | None:
    name, value = _first(attributes, names)
    if value is None:
        return None
    try:
        number = Decimal(str(value))
        if 0 <= number <= most and (not whole or number == number.to_integral_value()):
            return number
    except InvalidOperation:
        pass
    raise Invalid(f"{name} must be a {'whole ' if whole else ''}number from 0 to {most}.", param=name)


def usage(
    attributes: Attributes,
    *,
    input: tuple[str, ...],
    output: tuple[str, ...],
    cache_read: tuple[str, ...],
    cache_write: tuple[str, ...],
    cost: tuple[str, ...] = (),
    input_includes_cache: bool,
) -> Usage | None:
    counts = [
        amount(attributes, *names, most=MAX_TOKENS, whole=True)
        for names in (input, output, cache_read, cache_write)
    ]
    cost_usd = amount(attributes, *cost, most=MAX_COST_USD)
    if cost_usd is None and counts == [None] * 4:
        return None
    fresh, generated, read, written = (int(count or 0) for count in counts)
    # Some libraries pass on Anthropic's figure, which leaves the cache out. Less than the cache shows it.
    if input_includes_cache and fresh >= read + written:
        fresh -= read + written
    return Usage(
        input_tokens=fresh,
        output_tokens=generated,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cost_usd=cost_usd,
    )
