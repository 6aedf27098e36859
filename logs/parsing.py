"""Turns what writers send into columns. A bad line is named and left out, and the rest are kept."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from logs import schema, times
from logs.schema import LINE

Source: TypeAlias = bytes | Sequence[dict[str, Any]] | pa.Table

# A clock that is further ahead than this would pin its lines to the end of every read.
MAX_AHEAD = times.HOUR
# Deeper JSON would break the parsers of those who read it back.
MAX_DEPTH = 64
# Fields that only some lines have. They are stored together, and read back under their own names.
DETAILS = frozenset({"wake", "since", "until", "lines", "reason"})


class _Line(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The columns of `LINE`, as written."""

    ts: str | None = None
    kind: str | None = None
    instance: str | None = None
    version: str | None = None
    stream: str | None = None
    message: str | None = None
    method: str | None = None
    path: str | None = None
    status: Annotated[int, msgspec.Meta(ge=0, le=999)] | None = None
    duration_ms: float | None = None
    bytes: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    request_id: str | None = None
    event: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    truncated: bool | None = None
    attributes: dict[str, Any] | None = None
    # No writer can set this. It is filled in from `DETAILS`.
    details: None = None


# How much of a body is looked at to guess that it is not plain, which saves parsing it twice.
_SAMPLE_BYTES = 2048
_WRITTEN = LINE.set(0, pa.field("ts", pa.string()))
_PLAIN = pa.schema([column for column in _WRITTEN if column.name not in ("attributes", "details")])
_PLAIN_OPTIONS = pyarrow.json.ParseOptions(explicit_schema=_PLAIN, unexpected_field_behavior="error")
FIELDS = frozenset(LINE.names) - {"details"}
_KINDS, _STREAMS = pa.array(schema.KINDS), pa.array([*schema.STREAMS, None])
_OUTPUT, _STDOUT, _NO_TEXT = pa.scalar("output"), pa.scalar("stdout"), pa.scalar(None, pa.string())
_EMPTY = pa.scalar("")
_decode_usual = msgspec.json.Decoder(_Line).decode
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


@dataclass
class Parsed:
    lines: pa.RecordBatch
    # For each line: the index of its source, which never falls, and its number in that source from 1.
    sources: NDArray[np.int64]
    numbers: NDArray[np.int64]
    # Source, line number and what is wrong.
    problems: list[tuple[int, int, str]] = field(default_factory=list)

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        self.lines = self.lines.filter(wanted)
        self.sources, self.numbers = self.sources[wanted], self.numbers[wanted]


def parse(sources: Sequence[Source], received: int, *, details: frozenset[str] = DETAILS) -> Parsed:
    if all(isinstance(source, pa.Table) for source in sources):
        parsed = _from_tables(sources)
    else:
        parsed = _from_plain_json(sources) or _from_objects(sources, details)
    _settle_times(parsed, received)
    _settle_values(parsed)
    return parsed


def _counted(lines: pa.RecordBatch, counts: Any) -> Parsed:
    sources = np.repeat(np.arange(len(counts)), counts)
    return Parsed(lines, sources, np.arange(1, len(sources) + 1) - (np.cumsum(counts) - counts)[sources])


def _filled(table: pa.Table, columns: pa.Schema) -> pa.RecordBatch:
    present = set(table.schema.names)
    arrays = [
        schema.whole(table[column.name]) if column.name in present else pa.nulls(len(table), column.type)
        for column in columns
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=columns)


def _from_tables(tables: Sequence[Any]) -> Parsed:
    lines = pa.concat_batches([_filled(table, LINE) for table in tables])
    return _counted(lines, [len(table) for table in tables])


def _from_plain_json(sources: Sequence[Source]) -> Parsed | None:
    """Makes no Python object per line. It takes only flat lines of known fields, all of them well formed."""
    bodies = [source.removeprefix(BOM_UTF8) for source in sources if isinstance(source, bytes)]
    if len(bodies) < len(sources):
        return None
    bodies = [body if body.endswith(b"\n") or not body else body + b"\n" for body in bodies]
    body = b"".join(bodies)
    if any(name in body[:_SAMPLE_BYTES] for name in (b'"attributes":', b'"wake":')):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(body) + 1)
    try:
        table = pyarrow.json.open_json(pa.BufferReader(body), reading, _PLAIN_OPTIONS).read_all()
    except pa.ArrowInvalid:
        return None
    breaks = np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n"))
    counts = np.diff(np.searchsorted(breaks, np.cumsum([0, *map(len, bodies)])))
    return _counted(_filled(table, _WRITTEN), counts) if len(breaks) == len(table) else None


def _from_objects(sources: Sequence[Source], details: frozenset[str]) -> Parsed:
    lines, owners, numbers, problems = [], [], [], []
    # Writers are consistent, so after a line with unknown fields the next is expected to have them too.
    usual = True
    for index, source in enumerate(sources):
        for number, text in enumerate(_texts(source), 1):
            try:
                line = _decode_usual(text) if usual else None
            except (ValueError, msgspec.MsgspecError, RecursionError):
                line = None
            try:
                if line is None:
                    line, usual = _line(text, details)
                if (line.attributes or line.details) and text.count(b"[") + text.count(b"{") > MAX_DEPTH:
                    _check_depth([line.attributes, line.details])
            except (ValueError, msgspec.MsgspecError, RecursionError) as error:
                if text.strip():
                    problems.append((index, number, _explain(error)))
            else:
                lines.append(line)
                owners.append(index)
                numbers.append(number)
    batch = pa.RecordBatch.from_arrays([_column(lines, column) for column in _WRITTEN], schema=_WRITTEN)
    return Parsed(batch, np.array(owners, np.int64), np.array(numbers, np.int64), problems)


def _column(lines: list[_Line], column: pa.Field) -> pa.Array:
    values = list(map(attrgetter(column.name), lines))
    if not lines or (values[0] is None and values.count(None) == len(values)):
        return pa.nulls(len(lines), column.type)
    if column.name in ("attributes", "details"):
        values = [_encode(value) if value else None for value in values]
    return pa.array(values, column.type)


def _texts(source: Source) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield from source.removeprefix(BOM_UTF8).split(b"\n")
        return
    if isinstance(source, pa.Table):
        raise TypeError("Tables cannot be appended in one call with lines in another form.")
    for line in source:
        if isinstance(ts := line.get("ts"), int | datetime):
            line = line | {"ts": times.to_text(ts) if isinstance(ts, int) else ts.isoformat()}
        try:
            yield _encode(line)
        except UnicodeEncodeError:
            yield json.dumps(line, default=str).encode()


def _line(text: bytes, details: frozenset[str]) -> tuple[_Line, bool]:
    """Also returns whether all its fields were known."""
    try:
        fields = _decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        fields = _decode(_repaired(text))
    if type(fields) is not dict:
        raise ValueError("A line must be a JSON object.")
    others = {name: fields.pop(name) for name in [name for name in fields if name not in FIELDS]}
    line, usual = msgspec.convert(fields, _Line), not others
    if not details.isdisjoint(others):
        own = details if line.kind == "platform" else {"wake"}
        line.details = {name: others.pop(name) for name in tuple(others) if name in own}  # type: ignore[assignment]
    line.attributes = _merged(line.attributes, others) if line.attributes else others
    return line, usual


def _check_depth(level: list[Any]) -> None:
    for _ in range(MAX_DEPTH + 1):
        level = [
            inner
            for value in level
            if isinstance(value, dict | list)
            for inner in (value.values() if isinstance(value, dict) else value)
        ]
    if level:
        raise RecursionError


def _merged(attributes: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """A name that is taken gets a leading underscore, so that neither value is lost."""
    for name, value in others.items():
        attributes[f"_{name}" if name in attributes else name] = value
    return attributes


def _repaired(text: bytes) -> bytes:
    """The same JSON with U+FFFD for invalid UTF-8 and lone surrogates, and raw controls and NaN quoted."""
    again = json.dumps(
        json.loads(text.decode(errors="replace"), strict=False, parse_constant=str), ensure_ascii=False
    )
    return again.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"Not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}."
    return f"The line is nested over {MAX_DEPTH} deep." if isinstance(error, RecursionError) else str(error)


def _refuse(parsed: Parsed, bad: NDArray[np.bool_], message: str) -> None:
    if bad.any():
        places = zip(parsed.sources[bad].tolist(), parsed.numbers[bad].tolist(), strict=True)
        parsed.problems += [(source, number, message) for source, number in places]
        parsed.keep(~bad)


def _settle_times(parsed: Parsed, received: int) -> None:
    written = parsed.lines["ts"]
    unreadable = np.zeros(len(written), bool)
    try:
        given = written.cast(schema.TIME).cast(pa.int64())
        stamps = schema.integers(given.fill_null(received) if given.null_count else given)
    except pa.ArrowInvalid:
        stamps = np.full(len(written), received)
        for row, text in enumerate(written.to_pylist()):
            try:
                if text is not None:
                    stamps[row] = min(max(times.from_text(text), -1), times.LATEST)
            except ValueError:
                unreadable[row] = True
    unlikely = (stamps < 0) | (stamps > received + MAX_AHEAD)
    if unlikely.any():
        rows = np.flatnonzero(unlikely)
        originals = written.take(rows).cast(pa.string()).to_pylist()
        attributes = parsed.lines["attributes"].take(rows).to_pylist()
        noted = {
            row: _encode(_merged(_decode(old or "{}"), {"original_ts": original}))
            for row, old, original in zip(rows.tolist(), attributes, originals, strict=True)
        }
        parsed.lines = schema.with_values(parsed.lines, "attributes", noted)
        stamps = np.where(unlikely, received, stamps)
    parsed.lines = schema.with_column(parsed.lines, "ts", pa.array(stamps, schema.TIME))
    _refuse(parsed, unreadable, "`ts` must be an RFC 3339 time with a zone, such as 2026-01-31T12:00:00Z.")


def _settle_values(parsed: Parsed) -> None:
    lines = parsed.lines
    kind = pc.ascii_lower(pc.coalesce(lines["kind"], _OUTPUT))
    output = pc.equal(kind, _OUTPUT)
    stream = pc.ascii_lower(pc.coalesce(lines["stream"], pc.if_else(output, _STDOUT, _NO_TEXT)))
    lines = schema.with_column(schema.with_column(lines, "kind", kind), "stream", stream)
    if lines["message"].null_count and pc.and_(output, lines["message"].is_null()).true_count:
        message = pc.coalesce(lines["message"], pc.if_else(output, _EMPTY, _NO_TEXT))
        lines = schema.with_column(lines, "message", message)
    parsed.lines = lines
    for name, allowed in (("kind", _KINDS), ("stream", _STREAMS)):
        known = pc.is_in(parsed.lines[name], value_set=allowed)
        if known.false_count:
            choices = ", ".join(filter(None, allowed.to_pylist()))
            _refuse(parsed, ~schema.flags(known), f"`{name}` must be one of {choices}.")
    for name, most in (("status", 999), ("duration_ms", 10**15), ("bytes", 2**63)):
        if not schema.is_empty(parsed.lines[name]):
            values = parsed.lines[name].to_numpy(zero_copy_only=False)
            _refuse(parsed, (values < 0) | (values > most), f"`{name}` must be from 0 to {most}.")
