"""Decodes lines of JSON. With msgspec and then tuples, it takes two thirds of the time of Arrow's reader."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, count
from operator import itemgetter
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


class _Output(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The first columns of `LINE`, as written. Each further one slows every line, so few are tried first."""

    ts: str | None = None
    kind: Literal["output", "request", "platform"] | None = "output"
    instance: str | None = None
    version: str | None = None
    stream: Literal["stdout", "stderr"] | None = None
    message: str | None = None


class _Request(_Output, gc=False):
    method: str | None = None
    path: str | None = None
    status: Annotated[int, msgspec.Meta(ge=0, le=999)] | None = None
    duration_ms: Annotated[float, msgspec.Meta(ge=0, le=1e15)] | None = None
    bytes: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    request_id: str | None = None


class _Line(_Request, gc=False):
    event: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    truncated: bool | None = None
    attributes: dict[str, Any] | None = None
    # No writer can set this. It is filled in from `DETAILS`.
    details: None = None


# A body is decoded this much at a time, which bounds the objects alive and what one odd line slows down.
_STEP_BYTES = 2**19
# Lines whose own field names come to more characters than this are decoded one by one.
_MAX_NAME_TEXT = 2048
_SAMPLE_LINES = 64
_COLUMNS = LINE.set(0, pa.field("ts", pa.string()))
_TYPES = _COLUMNS.types
FIELDS = frozenset(LINE.names) - {"details"}
_CHOICES = {"kind": schema.KINDS, "stream": schema.STREAMS}
_BAD_LINE = (ValueError, msgspec.MsgspecError, RecursionError)
_decode_as = {kind: msgspec.json.Decoder(kind).decode_lines for kind in (_Output, _Request, _Line)}
_ROW_TYPES = {kind: pa.struct(list(_COLUMNS)[: len(kind.__struct_fields__)]) for kind in _decode_as}
_decode_objects = msgspec.json.Decoder(dict).decode_lines
_encode_lines = msgspec.json.Encoder().encode_lines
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
        if lines := _usual_lines(text, breaks, details):
            places.append(np.arange(total, total + len(breaks)))
        else:
            good, bad = _line_by_line(bytes(text), total, details)
            lines = list(good.values())
            places.append(np.array(list(good), np.int64))
            problems |= bad
        batches.append(_columns(lines))
        # Freed now, their memory serves the next step.
        del lines
        ends.append(start + breaks)
        total += len(breaks)
    whole = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    return Decoded(whole, np.concatenate(places), problems, np.concatenate(ends))


def with_attribute(attributes: str | None, name: str, value: Any) -> bytes:
    return _encode(_merged(_decode(attributes or "{}"), {name: value}))


def _columns(lines: list[Any]) -> pa.RecordBatch:
    """They are all of one class."""
    kind, rows = type(lines[0]) if lines else _Output, map(astuple, lines)
    if kind not in _ROW_TYPES:
        kind, rows = _Line, map(itemgetter(slice(len(_TYPES))), rows)
    columns = pa.array(list(rows), _ROW_TYPES[kind]).flatten()
    columns += [pa.nulls(len(lines), rest) for rest in _TYPES[len(columns) :]]
    return pa.RecordBatch.from_arrays(columns, schema=_COLUMNS)


def _steps(body: bytes) -> Iterator[tuple[int, memoryview]]:
    """Whole lines, and where they start."""
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + _STEP_BYTES) + 1 or len(body)
        yield start, memoryview(body)[start:end]
        start = end


def _usual_lines(text: memoryview, breaks: NDArray[np.int64], details: frozenset[str]) -> list[Any] | None:
    """If every line is one well-formed object."""
    # msgspec takes any white space between objects. With this, their number shows that each has its own line.
    view = np.frombuffer(text, np.uint8)
    lasts = view[breaks - 1 - (view[breaks - 1] == ord("\r"))]
    if (lasts != ord("}")).any() or (view[breaks[:-1] + 1] != ord("{")).any():
        return None
    attempts: list[Callable[[], list[Any]]] = [
        lambda: _decode_as[_Output](text),
        lambda: _decode_as[_Request](text),
        lambda: _with_attributes(text),
        # The first lines mostly show all the names in use.
        lambda: _with_others(text, text[: breaks[:_SAMPLE_LINES][-1]], details),
        lambda: _with_others(text, text, details),
    ]
    for attempt in attempts:
        try:
            lines = attempt()
        except msgspec.ValidationError:
            continue
        except _BAD_LINE:
            break
        return lines if len(lines) == len(breaks) else None
    return None


def _with_attributes(text: memoryview) -> list[Any]:
    lines: list[Any] = _decode_as[_Line](text)
    for line in lines:
        if line.attributes is not None:
            line.attributes = _object_text(line.attributes)
    return lines


def _with_others(text: memoryview, sample: memoryview, details: frozenset[str]) -> list[Any]:
    """Takes the fields of `_Line`, and those that the sample has."""
    given = dict.fromkeys(chain.from_iterable(_decode_objects(sample)))
    names = tuple(name for name in given if name not in FIELDS)
    # Each line gets room for every name, which many tiny lines must not multiply.
    room = len(names) * np.count_nonzero(np.frombuffer(text, np.uint8) == ord("{"))
    if not 0 < room <= len(text) or sum(map(len, names)) > _MAX_NAME_TEXT or "details" in names:
        raise msgspec.ValidationError
    decode_wide, only_others = _wider(names)
    lines, plain = decode_wide(text), details.isdisjoint(names)
    objects = _encode_lines(msgspec.convert(lines, only_others, from_attributes=True)).split(b"\n")
    for line, others in zip(lines, objects, strict=False):
        if plain and line.attributes is None and (len(others) <= 2 * MAX_DEPTH or not _may_be_deep(others)):
            line.attributes = others if len(others) > len("{}") else None
        else:
            _add_others(line, _decode(others), details)
    return lines


@lru_cache(maxsize=64)
def _wider(names: tuple[str, ...]) -> tuple[Callable[[memoryview], list[Any]], Any]:
    """A decoder of lines that have these fields too, and the type of a list of just these."""
    renamed = {f"other_{at}": name for at, name in enumerate(names)}
    fields = [(field, Any, msgspec.UNSET) for field in renamed]
    wide = msgspec.defstruct("Wide", fields, bases=(_Line,), rename=renamed, gc=False)
    others: Any = msgspec.defstruct("Others", fields, rename=renamed, gc=False)
    return msgspec.json.Decoder(wide).decode_lines, list[others]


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
    except msgspec.DecodeError, UnicodeDecodeError:
        fields = _decode(_repaired(text))
    if type(fields) is not dict:
        raise ValueError("A line must be a JSON object.")
    others = {name: fields.pop(name) for name in [name for name in fields if name not in FIELDS]}
    try:
        line = msgspec.convert(fields, _Line)
    except msgspec.ValidationError:
        line = msgspec.convert(fields | _choices(fields), _Line)
    _add_others(line, others, details)
    return line


def _add_others(line: _Line, others: dict[str, Any], details: frozenset[str]) -> None:
    if not details.isdisjoint(others):
        own = details if line.kind == "platform" else {"wake"}
        line.details = _object_text({name: others.pop(name) for name in tuple(others) if name in own})
    line.attributes = _object_text(_merged(line.attributes, others) if line.attributes else others)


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
    if len(text) > 2 * MAX_DEPTH and _may_be_deep(text):
        _check_depth([members])
    return text


def _may_be_deep(text: bytes) -> bool:
    return text.count(b"[") + text.count(b"{") > MAX_DEPTH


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
    """A name that is taken gets a leading underscore and, if need be, a number. So no value is lost."""
    numbers = count(2)
    for name, value in others.items():
        free = f"_{name}" if name in attributes else name
        while free != name and (free in attributes or free in others):
            free = f"_{name}_{next(numbers)}"
        attributes[free] = value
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
