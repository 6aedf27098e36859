"""Turns what writers send into columns. A bad line is named and left out, and the rest are kept."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple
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
    kind: Literal["output", "request", "platform"] | None = "output"
    instance: str | None = None
    version: str | None = None
    stream: Literal["stdout", "stderr"] | None = None
    message: str | None = None
    method: str | None = None
    path: str | None = None
    status: Annotated[int, msgspec.Meta(ge=0, le=999)] | None = None
    duration_ms: Annotated[float, msgspec.Meta(ge=0, le=1e15)] | None = None
    bytes: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    request_id: str | None = None
    event: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    truncated: bool | None = None
    attributes: dict[str, Any] | None = None
    # No writer can set this. It is filled in from `DETAILS`.
    details: None = None


# A body is decoded this much at a time, which bounds the objects alive and what one odd line slows down.
_STEP_BYTES = 2**19
_WRITTEN = pa.struct(LINE.set(0, pa.field("ts", pa.string())))
FIELDS = frozenset(LINE.names) - {"details"}
_CHOICES = {"kind": schema.KINDS, "stream": schema.STREAMS}
_DEFAULTS = {"stream": pa.scalar("stdout"), "message": pa.scalar("")}
_OUTPUT = pa.scalar("output")
_BAD_LINE = (ValueError, msgspec.MsgspecError, RecursionError)
_usual = msgspec.json.Decoder(_Line)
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
    """Tables are Sandscope's own, so their values are not checked."""
    if all(isinstance(source, pa.Table) for source in sources):
        parsed = _from_tables(sources)
    else:
        parsed = _from_json(sources, details)
    _settle_times(parsed, received)
    _fill_defaults(parsed)
    return parsed


def _numbered(batches: list[pa.RecordBatch], runs: list[tuple[int, int, int]]) -> Parsed:
    """A run is adjacent lines of one source: its index, the first's number, and how many."""
    sources, firsts, counts = np.array(runs, np.int64).reshape(-1, 3).T
    numbers = np.repeat(firsts - (counts.cumsum() - counts), counts)
    lines = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    return Parsed(lines, np.repeat(sources, counts), numbers + np.arange(len(numbers)))


def _from_tables(tables: Sequence[Any]) -> Parsed:
    given = pa.concat_tables(tables, promote_options="default")
    present = set(given.schema.names)
    columns = [
        schema.whole(given[column.name]) if column.name in present else pa.nulls(len(given), column.type)
        for column in LINE
    ]
    runs = [(index, 1, len(table)) for index, table in enumerate(tables)]
    return _numbered([pa.RecordBatch.from_arrays(columns, schema=LINE)], runs)


def _from_json(sources: Sequence[Source], details: frozenset[str]) -> Parsed:
    """msgspec and then tuples take two thirds of the time of Arrow's own JSON reader."""
    batches, runs, problems = [], [], []
    waiting: list[_Line] = []
    size = 0
    for index, source in enumerate(sources):
        first = 1
        for text, count in _steps(_body(source)):
            if size + len(text) > 1.5 * _STEP_BYTES and waiting:
                batches.append(_columns(waiting))
                waiting, size = [], 0
            size += len(text)
            if lines := _usual_lines(text, count):
                waiting += lines
                runs.append((index, first, count))
            else:
                for number, line in _line_by_line(text, first, details):
                    if isinstance(line, str):
                        problems.append((index, number, line))
                    else:
                        waiting.append(line)
                        runs.append((index, number, 1))
            first += count
    parsed = _numbered([*batches, _columns(waiting)], runs)
    parsed.problems = problems
    return parsed


def _columns(lines: list[_Line]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.array(list(map(astuple, lines)), _WRITTEN))


def _body(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source.removeprefix(BOM_UTF8)
    if isinstance(source, pa.Table):
        raise TypeError("Tables cannot be appended in one call with lines in another form.")
    return b"\n".join(map(_as_json, source))


def _as_json(line: dict[str, Any]) -> bytes:
    if isinstance(ts := line.get("ts"), int | datetime):
        line = line | {"ts": times.to_text(ts) if isinstance(ts, int) else ts.isoformat()}
    try:
        return _encode(line)
    except UnicodeEncodeError:
        return json.dumps(line, default=str).encode()


def _steps(body: bytes) -> Iterator[tuple[bytes, int]]:
    """Whole lines, and how many."""
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + _STEP_BYTES) + 1 or len(body)
        text = body[start:end]
        yield text, _count_breaks(text) + (not text.endswith(b"\n"))
        start = end


def _count_breaks(text: bytes) -> int:
    """NumPy takes longer to start, and then a quarter of the time."""
    if len(text) < 2**14:
        return text.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _usual_lines(text: bytes, count: int) -> list[_Line] | None:
    """If every line is well formed, and has only known fields."""
    try:
        lines = _usual.decode_lines(text)
        for line in [line for line in lines if line.attributes is not None]:
            line.attributes = _object_text(line.attributes)
    except _BAD_LINE:
        return None
    return lines if len(lines) == count else None


def _line_by_line(text: bytes, first: int, details: frozenset[str]) -> Iterator[tuple[int, _Line | str]]:
    """Each line's number, with the line or what is wrong with it."""
    for number, written in enumerate(text.split(b"\n"), first):
        try:
            yield number, _line(written, details)
        except _BAD_LINE as error:
            if written.strip():
                yield number, _explain(error)


def _line(text: bytes, details: frozenset[str]) -> _Line:
    try:
        fields = _decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        fields = _decode(_repaired(text))
    if type(fields) is not dict:
        raise ValueError("A line must be a JSON object.")
    others = {name: fields.pop(name) for name in [name for name in fields if name not in FIELDS]}
    try:
        line = msgspec.convert(fields, _Line)
    except msgspec.ValidationError:
        line = msgspec.convert(fields | _choices(fields), _Line)
    if not details.isdisjoint(others):
        own = details if line.kind == "platform" else {"wake"}
        line.details = _object_text({name: others.pop(name) for name in tuple(others) if name in own})
    line.attributes = _object_text(_merged(line.attributes, others) if line.attributes else others)
    return line


def _choices(fields: dict[str, Any]) -> dict[str, str]:
    """They may be written in any letter case."""
    chosen = {name: value.lower() for name in _CHOICES if isinstance(value := fields.get(name), str)}
    for name, value in chosen.items():
        if value not in _CHOICES[name]:
            raise ValueError(f"`{name}` must be one of {', '.join(_CHOICES[name])}.")
    return chosen


def _object_text(members: Any) -> Any:
    """As its column holds it."""
    if not members:
        return None
    text = _encode(members)
    if len(text) > 2 * MAX_DEPTH and text.count(b"[") + text.count(b"{") > MAX_DEPTH:
        _check_depth([members])
    return text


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


def _fill_defaults(parsed: Parsed) -> None:
    lines = parsed.lines
    if lines["kind"].null_count:
        lines = schema.with_column(lines, "kind", lines["kind"].fill_null(_OUTPUT))
    output = pc.equal(lines["kind"], _OUTPUT)
    for name, default in _DEFAULTS.items():
        if lines[name].null_count and (missing := pc.and_not(output, lines[name].is_valid())).true_count:
            lines = schema.with_column(lines, name, pc.if_else(missing, default, lines[name]))
    parsed.lines = lines
