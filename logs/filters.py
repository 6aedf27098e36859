"""What a reader asks for: parsed once, then tested against summaries and lines."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from core.errors import Invalid
from logs import schema, sketch, times

MAX_TERM_CHARACTERS = 4096
_UNITS = {"ms": 10**6, "s": times.SECOND, "m": 60 * times.SECOND, "h": times.HOUR}
_UNITS |= {"d": times.DAY, "w": 7 * times.DAY}
_AGE_PART = r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|[smhdw]) ?"
_EXACT = ("instance", "version", "stream", "request_id", "trace_id", "event")


@dataclass(frozen=True, kw_only=True)
class LogFilter:
    # Nanoseconds. `since` is included and `until` is not.
    since: int | None = None
    until: int | None = None
    kinds: frozenset[str] | None = None
    instance: str | None = None
    version: str | None = None
    stream: str | None = None
    status: range | None = None
    method: str | None = None
    path: str | None = None
    request_id: str | None = None
    trace_id: str | None = None
    event: str | None = None
    contains: str | None = None
    icontains: str | None = None
    exclude: str | None = None

    @cached_property
    def probes(self) -> list[sketch.Probe]:
        """Keys that a row group's sketch has if any of its lines match."""
        probes = [sketch.term_probe(name, value) for name in _EXACT if (value := getattr(self, name))]
        parts = [text.encode() for text in (self.contains, self.path and self.path.removesuffix("*")) if text]
        if self.icontains:
            # The sketch folds only ASCII, so it cannot speak for other letters that have a case.
            plain = "".join(c if c.isascii() or c.lower() == c.upper() else "\n" for c in self.icontains)
            parts += plain.encode().split(b"\n")
        return probes + (sketch.text_probes(parts) if parts else [])

    @cached_property
    def tests(self) -> list[tuple[tuple[str, ...], Callable[..., Any]]]:
        """Each has the columns that it reads, and gives a mask from them. The cheapest come first."""
        tests: list[tuple[tuple[str, ...], Callable[..., Any]]] = []
        if (status := self.status) is not None:
            low, high = pa.scalar(status.start, pa.int16()), pa.scalar(status.stop, pa.int16())
            tests.append(
                (("status",), lambda codes: pc.and_(pc.greater_equal(codes, low), pc.less(codes, high)))
            )
        for name in _EXACT:
            if value := getattr(self, name):
                tests.append(((name,), lambda column, wanted=pa.scalar(value): pc.equal(column, wanted)))  # noqa: B008
        if self.kinds:
            kinds = pa.array(sorted(self.kinds))
            tests.append((("kind",), lambda column: pc.is_in(column, value_set=kinds)))
        if method := self.method:
            tests.append((("method",), lambda column: pc.equal(pc.ascii_upper(column), method.upper())))
        if path := self.path:
            tests.append((("path",), lambda column: _path_matches(column, path)))
        if self.contains:
            tests.append((schema.TEXT_COLUMNS, _Text(self.contains).found_in))
        if self.icontains:
            tests.append((schema.TEXT_COLUMNS, _Text(self.icontains, any_case=True).found_in))
        if self.exclude:
            tests.append((schema.TEXT_COLUMNS, _Text(self.exclude).missing_from))
        return tests


class _Text:
    """A search term. Searching a column's bytes in one go is ten times as fast as searching each row."""

    def __init__(self, text: str, *, any_case: bool = False) -> None:
        self.pattern = "".join(map(_in_any_case, text)) if any_case else _literal(text)
        self.any_case, self.finder = any_case, None
        # A shorter term matches so often that listing its matches would take longer.
        if len(text) >= 4 and (text.isascii() or not any_case):
            self.finder = BytesAhoCorasick([(text.lower() if any_case else text).encode()])

    def found_in(self, *columns: pa.Array) -> NDArray[np.bool_]:
        found = np.zeros(len(columns[0]), bool)
        for column in (column for column in columns if not schema.is_empty(column)):
            if self.finder:
                firsts, lasts = schema.find_all(
                    self.finder, pc.ascii_lower(column) if self.any_case else column
                )
                # A match that runs from one row into the next is none, and may hide one.
                if np.array_equal(firsts, lasts):
                    found[firsts] = True
                    continue
            found |= schema.flags(pc.match_substring_regex(column, self.pattern))
        return found

    def missing_from(self, *columns: pa.Array) -> NDArray[np.bool_]:
        return ~self.found_in(*columns)


def _in_any_case(character: str) -> str:
    """An ASCII letter matches only ASCII, as in the sketch. RE2 would let `k` match the Kelvin sign."""
    if character.isascii():
        return f"[{_literal(character.lower() + character.upper())}]"
    return f"(?i:{_literal(character)})"


def _literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def _path_matches(paths: pa.Array, wanted: str) -> Any:
    if wanted.endswith("*"):
        return pc.starts_with(paths, wanted[:-1])
    return pc.or_(pc.equal(paths, wanted), pc.starts_with(paths, f"{wanted}?"))


def parse_time(text: str, param: str) -> int:
    """An RFC 3339 time, a UTC date, `now`, or an age such as `2h` or `1h30m`."""
    text = text.strip().lower()
    try:
        if text == "now" or re.fullmatch(f"-?(?:{_AGE_PART}){{1,6}}(?:ago)?", text, re.ASCII):
            age = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_AGE_PART, text))
            ns = time.time_ns() - int(age)
        elif len(text) == len("2026-01-31"):
            ns = times.from_text(f"{text}T00:00Z")
        else:
            # In a query string, the `+` of an offset arrives as a space unless it was escaped.
            ns = times.from_text(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text))
    except ValueError:
        raise Invalid(
            f"`{param}` must be an RFC 3339 time with a zone, a date, or an age such as 2h.", param=param
        ) from None
    return min(max(ns, 0), times.LATEST)


def parse_status(text: str) -> range:
    if match := re.fullmatch(r"([1-9])xx|(>=|<=|>|<|=)? ?(\d{3})", text.strip().lower(), re.ASCII):
        if match[1]:
            return range(int(match[1]) * 100, int(match[1]) * 100 + 100)
        code = int(match[3])
        bounds = {">=": (code, 1000), ">": (code + 1, 1000), "<=": (0, code + 1), "<": (0, code)}
        return range(*bounds.get(match[2], (code, code + 1)))
    raise Invalid("`status` must look like 500, 5xx or >=400.", param="status")


def _choice(text: str, param: str, choices: tuple[str, ...]) -> str:
    # Destinations call the request kind `requests`.
    chosen = text.strip().lower().removesuffix("s")
    if chosen not in choices:
        raise Invalid(f"`{param}` must be one of {', '.join(choices)}.", param=param)
    return chosen


def parse_filter(query: Mapping[str, Any]) -> LogFilter:
    """An empty value is no filter, as a form sends it."""
    fields: dict[str, Any] = {}
    for name in (*_EXACT, "method", "path", "contains", "icontains", "exclude"):
        if value := query.get(name):
            if len(value) > MAX_TERM_CHARACTERS:
                raise Invalid(f"`{name}` may have at most {MAX_TERM_CHARACTERS} characters.", param=name)
            fields[name] = value
    for name in ("since", "until"):
        if value := query.get(name):
            fields[name] = parse_time(value, name)
    if fields.get("since", 0) > fields.get("until", times.LATEST):
        raise Invalid("`until` is before `since`.", param="until")
    if "stream" in fields:
        fields["stream"] = _choice(fields["stream"], "stream", schema.STREAMS)
    if status := query.get("status"):
        fields["status"] = parse_status(status)
    kinds = ",".join(query.getlist("kind")) if hasattr(query, "getlist") else query.get("kind") or ""
    if chosen := [_choice(kind, "kind", schema.KINDS) for kind in kinds.split(",") if kind.strip()]:
        fields["kinds"] = frozenset(chosen)
    return LogFilter(**fields)
