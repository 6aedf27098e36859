"""Decodes lines of JSON. With msgspec and then tuples, it takes two thirds of the time of Arrow's reader."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple
from numpy.typing import NDArray

from logs import schema
from logs.schema import LINE

# Deeper JSON would break the parsers of those who read it back.
MAX_DEPTH = 64
# Fields that only some lines have. They are stored together, and read back under their own names.
DETAILS = frozenset({"wake", "since", "until", "lines", "reason"})


class _Short(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The columns of `LINE` that most writers keep to, as written. Each further one slows every line."""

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


class _Line(_Short, gc=False):
    event: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    truncated: bool | None = None
    attributes: dict[str, Any] | None = None
    # No writer can set this. It is filled in from `DETAILS`.
    details: None = None


# A body is decoded this much at a time, which bounds the objects alive and what one odd line slows down.
_STEP_BYTES = 2**19
_COLUMNS = LINE.set(0, pa.field("ts", pa.string()))
_TYPES = _COLUMNS.types
_WRITTEN, _SHORT = (pa.struct(list(_COLUMNS)[: len(kind.__struct_fields__)]) for kind in (_Line, _Short))
FIELDS = frozenset(LINE.names) - {"details"}
_CHOICES = {"kind": schema.KINDS, "stream": schema.STREAMS}
_BAD_LINE = (ValueError, msgspec.MsgspecError, RecursionError)
_decode_short = msgspec.json.Decoder(_Short).decode_lines
_decode_long = msgspec.json.Decoder(_Line).decode_lines
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


class Decoded(NamedTuple):
    # With the columns of `LINE`, but `ts` as it was written.
    lines: pa.RecordBatch
    # Where each is among the body's lines, from 0.
    places: NDArray[np.int64]
    # By place, what is wrong with the others that are not blank.
    problems: dict[int, str]
    # Where in the body each line ends.
    ends: NDArray[np.int64]


def decode(body: bytes, details: frozenset[str]) -> Decoded:
    """Every line must end in a line feed."""
    problems: dict[int, str] = {}
    batches, places, ends, total = [], [], [], 0
    for start, text in _steps(body or b"\n"):
        breaks = (np.frombuffer(text, np.uint8) == ord("\n")).nonzero()[0]
        if lines := _usual_lines(text, breaks):
            places.append(np.arange(total, total + len(breaks)))
        else:
            good, bad = _line_by_line(bytes(text), total, details)
            lines = list(good.values())
            places.append(np.array(list(good), np.int64))
            problems |= bad
        batches.append(_columns(lines))
        ends.append(start + breaks)
        total += len(breaks)
    whole = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    return Decoded(whole, np.concatenate(places), problems, np.concatenate(ends))


def with_attribute(attributes: str | None, name: str, value: Any) -> bytes:
    return _encode(_merged(_decode(attributes or "{}"), {name: value}))


def _columns(lines: list[Any]) -> pa.RecordBatch:
    """They are all of one class."""
    written = _WRITTEN if lines and type(lines[0]) is _Line else _SHORT
    columns = pa.array(list(map(astuple, lines)), written).flatten()
    columns += [pa.nulls(len(lines), kind) for kind in _TYPES[len(columns) :]]
    return pa.RecordBatch.from_arrays(columns, schema=_COLUMNS)


def _steps(body: bytes) -> Iterator[tuple[int, memoryview]]:
    """Whole lines, and where they start."""
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + _STEP_BYTES) + 1 or len(body)
        yield start, memoryview(body)[start:end]
        start = end


def _usual_lines(text: memoryview, breaks: NDArray[np.int64]) -> list[Any] | None:
    """If every line is one well-formed object, and has only known fields."""
    # msgspec takes any white space between objects. With this, their number shows that each has its own line.
    view = np.frombuffer(text, np.uint8)
    lasts = view[breaks - 1 - (view[breaks - 1] == ord("\r"))]
    if (lasts != ord("}")).any() or (view[breaks[:-1] + 1] != ord("{")).any():
        return None
    try:
        lines: list[Any]
        try:
            lines = _decode_short(text)
        except msgspec.ValidationError:
            lines = _decode_long(text)
            for line in lines:
                if line.attributes is not None:
                    line.attributes = _object_text(line.attributes)
    except _BAD_LINE:
        return None
    return lines if len(lines) == len(breaks) else None


def _line_by_line(
    text: bytes, first: int, details: frozenset[str]
) -> tuple[dict[int, _Line], dict[int, str]]:
    good, bad = {}, {}
    for place, written in enumerate(text.split(b"\n"), first):
        try:
            if written.strip():
                good[place] = _line(written, details)
        except _BAD_LINE as error:
            bad[place] = _explain(error)
    return good, bad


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
