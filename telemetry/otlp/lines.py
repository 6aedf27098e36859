"""OTLP log records to lines, a column at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord as Record

from logs import schema, times
from logs.schema import SESSION
from telemetry.otlp.columns import Field, Integers, Messages, joined, scatter
from telemetry.otlp.values import SPAN_ID_BYTES, TRACE_ID_BYTES, plain
from telemetry.traces.records import Attributes

# Resource attributes that become a line's own fields.
SERVICE, INSTANCE, VERSION = "service.name", "service.instance.id", "service.version"
STREAM = "log.iostream"
EVENT = "event.name"

_json = msgspec.json.Encoder()


class Group(NamedTuple):
    """The records of one scope, as protobuf's runtime serializes them."""

    resource: Attributes
    scope: str
    records: list[bytes]


class _Pairs(NamedTuple):
    """The attributes of all records, in order. A key is its place in `names`."""

    names: list[str]
    rows: Integers
    keys: Integers
    values: NDArray[np.object_]

    def named(self, *names: str) -> NDArray[np.bool_]:
        wanted = set(names)
        return np.array([name in wanted for name in self.names], bool)[self.keys]

    def without(self, dropped: NDArray[np.bool_]) -> _Pairs:
        kept = ~dropped
        return _Pairs(self.names, self.rows[kept], self.keys[kept], self.values[kept])


def as_lines(groups: Sequence[Group]) -> pa.Table:
    records = Messages.of(Record, [record for group in groups for record in group.records])
    group_of = np.repeat(np.arange(len(groups)), [len(group.records) for group in groups])
    pairs, events = (
        _pairs(records[Record.ATTRIBUTES_FIELD_NUMBER]),
        _texts(records, Record.EVENT_NAME_FIELD_NUMBER),
    )

    streams = pairs.named(STREAM)
    streams[streams] = (pairs.values[streams] == "stdout") | (errors := pairs.values[streams] == "stderr")
    on_stderr = np.zeros(records.count, np.int8)
    on_stderr[pairs.rows[pairs.named(STREAM)][errors]] = 1
    # A record cannot claim another session than its resource's, which was checked.
    in_session = np.array([SESSION in group.resource for group in groups])[group_of[pairs.rows]]
    pairs = pairs.without(streams | (pairs.named(SESSION) & in_session))

    columns = {
        "ts": _times(records),
        "message": _messages(records, events, pairs),
        "stream": pa.array(schema.STREAMS).take(on_stderr),
        "trace_id": _ids(records, Record.TRACE_ID_FIELD_NUMBER, TRACE_ID_BYTES),
        "span_id": _ids(records, Record.SPAN_ID_FIELD_NUMBER, SPAN_ID_BYTES),
        "attributes": _attributes(records, events, pairs, groups, group_of),
    }
    for name, key in (("instance", INSTANCE), ("version", VERSION)):
        values = [None if (value := group.resource.get(key)) is None else str(value) for group in groups]
        if any(values):
            columns[name] = pa.array(values, pa.string()).take(group_of)
    return pa.table(columns)


def _texts(messages: Messages, number: int) -> pa.Array:
    field = messages[number]
    return scatter(field.rows, field.texts(), messages.count)


def _times(records: Messages) -> pa.Array:
    stamps = np.zeros(records.count, np.uint64)
    for number in (Record.OBSERVED_TIME_UNIX_NANO_FIELD_NUMBER, Record.TIME_UNIX_NANO_FIELD_NUMBER):
        rows, raw = records[number].sized(8)
        stamps[rows] = raw.view("<u8").ravel()
    return pa.array(np.minimum(stamps, times.LATEST).view(np.int64), schema.TIME, mask=stamps == 0)


def _ids(records: Messages, number: int, size: int) -> pa.Array:
    rows, raw = records[number].sized(size)
    if not len(rows):
        return pa.nulls(records.count, pa.string())
    valid = raw.any(axis=1)
    digits = pa.py_buffer(raw[valid].tobytes().hex().encode())
    ids = pa.Array.from_buffers(pa.binary(2 * size), int(valid.sum()), [None, digits])
    return scatter(rows[valid], ids.cast(pa.binary()).view(pa.string()), records.count)


def _other_values(field: Field, done: list[Integers]) -> tuple[Integers, list[Any]]:
    """Those of a field's `AnyValue`s that are not among the rows done, and so take an object each."""
    left = np.ones(len(field.rows), bool)
    left[np.concatenate(done)] = False
    places = zip(field.starts[left].tolist(), field.ends[left].tolist(), strict=True)
    return field.rows[left], [
        plain(AnyValue.FromString(field.data[start:end].tobytes())) for start, end in places
    ]


def _messages(records: Messages, events: pa.Array, pairs: _Pairs) -> pa.Array:
    bodies = records[Record.BODY_FIELD_NUMBER]
    texts = bodies.messages(AnyValue)[AnyValue.STRING_VALUE_FIELD_NUMBER]
    messages = scatter(bodies.rows[texts.rows], texts.texts(), records.count)
    if not messages.null_count:
        return messages
    named = pairs.named(EVENT)
    others = dict(zip(pairs.rows[named].tolist(), map(str, pairs.values[named]), strict=True))
    for row, body in zip(*_other_values(bodies, [texts.rows]), strict=True):
        if body is not None:
            others[int(row)] = (
                body.decode(errors="replace") if type(body) is bytes else _json.encode(body).decode()
            )
    return pc.coalesce(messages, pa.array(map(others.get, range(records.count)), pa.string()), events)


def _pairs(field: Field) -> _Pairs:
    pairs = field.messages(KeyValue)
    keys = _texts(pairs, KeyValue.KEY_FIELD_NUMBER).fill_null("").dictionary_encode()
    held, values = pairs[KeyValue.VALUE_FIELD_NUMBER], np.full(pairs.count, None)
    any_values = held.messages(AnyValue)
    texts, integers = (
        any_values[AnyValue.STRING_VALUE_FIELD_NUMBER],
        any_values[AnyValue.INT_VALUE_FIELD_NUMBER],
    )
    flags = any_values[AnyValue.BOOL_VALUE_FIELD_NUMBER]
    double_rows, doubles = any_values[AnyValue.DOUBLE_VALUE_FIELD_NUMBER].sized(8)
    values[held.rows[texts.rows]] = texts.texts().to_numpy(zero_copy_only=False)
    values[held.rows[integers.rows]] = integers.varints
    values[held.rows[flags.rows]] = flags.varints != 0
    values[held.rows[double_rows]] = doubles.view("<f8").ravel()
    rows, others = _other_values(held, [texts.rows, integers.rows, flags.rows, double_rows])
    values[rows] = np.fromiter(others, object, len(others))
    return _Pairs(keys.dictionary.to_pylist(), field.rows, keys.indices.to_numpy(), values)


def _members(pairs: _Pairs, count: int) -> pa.Array:
    """Each record's own attributes as the inside of a JSON object, with a comma after each."""
    items = np.column_stack([np.array(pairs.names, object)[pairs.keys], pairs.values]).ravel()
    text = np.frombuffer(_json.encode_lines(items.tolist()), np.uint8).copy()
    breaks = np.flatnonzero(text == ord("\n"))
    text[breaks[0::2]], text[breaks[1::2]] = ord(":"), ord(",")
    offsets = np.append(0, breaks[1::2] + 1)[np.searchsorted(pairs.rows, np.arange(count + 1))].astype(
        np.int32
    )
    return pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def _attributes(
    records: Messages, events: pa.Array, pairs: _Pairs, groups: Sequence[Group], group_of: Integers
) -> pa.Array:
    severities, numbers = records[Record.SEVERITY_NUMBER_FIELD_NUMBER], np.zeros(records.count, np.int64)
    numbers[severities.rows] = severities.varints
    levels = _texts(records, Record.SEVERITY_TEXT_FIELD_NUMBER)
    # Few records differ in all of these, so each combination is written once.
    labels = np.column_stack([group_of, numbers, _label(levels), _label(events)]).astype(np.int32)
    combination = (
        pa.Array.from_buffers(pa.binary(16), len(labels), [None, pa.py_buffer(labels)])
        .dictionary_encode()
        .indices
    )
    # Combinations are numbered as they first occur.
    firsts = np.diff(np.maximum.accumulate(combination.to_numpy()), prepend=-1).nonzero()[0]
    shared = []
    for row, level, event in zip(
        firsts, levels.take(firsts).to_pylist(), events.take(firsts).to_pylist(), strict=True
    ):
        resource, scope, _ = groups[group_of[row]]
        extras = {
            "severity_text": level,
            "severity_number": int(numbers[row]),
            EVENT: event,
            "otel.scope.name": scope,
        }
        kept = {key: value for key, value in resource.items() if key not in (SERVICE, INSTANCE, VERSION)}
        shared.append(kept | {key: value for key, value in extras.items() if value})
    prefixes = pa.array([_json.encode(it)[:-1] + b"," if it else b"{" for it in shared]).take(combination)
    objects = joined(prefixes, _members(pairs, records.count)).view(pa.string())
    # Each one's last comma closes it.
    schema.text_bytes(objects)[schema.offsets(objects)[1:] - 1] = ord("}")
    if not (filled := schema.lengths(objects) > 1).all():
        objects = pc.if_else(filled, objects, None)
    # Where a record repeats a shared key, its own value stays.
    clashes = np.unique(pairs.rows[pairs.named(*{key for it in shared for key in it})])
    if not len(clashes):
        return objects
    settled = [_json.encode(msgspec.json.decode(text)) for text in objects.take(clashes).to_pylist()]
    return pc.coalesce(scatter(clashes, pa.array(settled, pa.string()), records.count), objects)


def _label(column: pa.Array) -> NDArray[np.int32]:
    """Numbers that are the same where the column's values are."""
    if schema.is_empty(column):
        return np.zeros(len(column), np.int32)
    return column.dictionary_encode("encode").indices.to_numpy()
