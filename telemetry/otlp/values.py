"""OTLP's attributes and ids, to and from plain Python."""

from typing import Any

import msgspec

from telemetry.traces.records import Attributes, Scope

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
# Each level is three messages deep, and protobuf's parsers stop at a depth of 100.
MAX_DEPTH = 16


def plain(value: Any) -> Any:
    """An `AnyValue` as Python."""
    match value.WhichOneof("value"):
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return read_attributes(value.kvlist_value.values)
        case None:
            return None
        case field:
            return getattr(value, field)


def read_attributes(pairs: Any) -> Attributes:
    # Most values are text, and this way they cost one call. A slice is quicker to walk than its container.
    return {pair.key: (value := pair.value).string_value or plain(value) for pair in pairs[:]}


def read_scope(scope: Any) -> Scope:
    return Scope(scope.name, scope.version, read_attributes(scope.attributes))


def read_id(raw: bytes, size: int) -> str:
    """Empty unless it is a valid id: of the right size, and not all zeros."""
    return raw.hex() if len(raw) == size and any(raw) else ""


def write_value(target: Any, value: Any, depth: int = 0) -> None:
    """What OTLP cannot hold, a huge integer or a deep nest, goes as its JSON text."""
    kind = type(value)
    if kind is str:
        target.string_value = value
    elif kind is int and -(2**63) <= value < 2**63:
        target.int_value = value
    elif kind is float:
        target.double_value = value
    elif kind is bool:
        target.bool_value = value
    elif kind is bytes:
        target.bytes_value = value
    elif kind is dict and depth < MAX_DEPTH:
        target.kvlist_value.SetInParent()
        write_attributes(target.kvlist_value.values, value, depth + 1)
    elif kind is list and depth < MAX_DEPTH:
        target.array_value.SetInParent()
        for item in value:
            write_value(target.array_value.values.add(), item, depth + 1)
    elif value is not None:
        target.string_value = msgspec.json.encode(value).decode()


def write_attributes(pairs: Any, attributes: Attributes, depth: int = 0) -> None:
    add = pairs.add
    for key, value in attributes.items():
        pair = add()
        pair.key = key
        if type(value) is str:
            pair.value.string_value = value
        else:
            write_value(pair.value, value, depth)
