"""SQL on the hot paths: prepared once for each connection, with binary results.

Django's own cursor sends each query as text, so PostgreSQL plans it anew, which for a join of a few
tables takes far longer than running it.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import msgspec
from django.db import connections
from django.db.models import Model
from psycopg import Cursor, postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format
lazy import numpy as np


class Statement(NamedTuple):
    query: str
    parameters: Mapping[str, Any]


class _Bigints(bytes):
    """A `bigint[]` as PostgreSQL sends it."""


class _BigintsDumper(Dumper):
    format, oid = Format.BINARY, postgres.types["int8"].array_oid

    def dump(self, obj: _Bigints) -> bytes:
        return obj


# An array this long, as a list, as text or as bytes, is worth a fresh plan.
_MANY: dict[type, int] = {list: 20, str: 400, _Bigints: 400}
_encode = msgspec.json.Encoder().encode
_set_up: WeakSet[Any] = WeakSet()


def rows(query: str, parameters: Mapping[str, Any] | Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
    """The text of `query` must not vary with its values, and one plan must suit them all."""
    values = parameters.values() if isinstance(parameters, Mapping) else parameters or ()
    bulk, connection = _is_bulk(values), connections["default"]
    connection.ensure_connection()
    raw = connection.connection
    with connection.wrap_database_errors:
        if raw not in _set_up:
            raw.execute("SET plan_cache_mode = force_generic_plan")
            raw.adapters.register_dumper(_Bigints, _BigintsDumper)
            _set_up.add(raw)
        if bulk and connection.in_atomic_block:
            # A generic plan is made for ten values. One fitted to them is better, but copies them all.
            mode = "generic" if bytes in map(type, values) else "custom"
            raw.execute(f"SET LOCAL plan_cache_mode = force_{mode}_plan")
        binary = Cursor(raw)
    binary.format = Format.BINARY
    wrap = connection.make_debug_cursor if connection.queries_logged else connection.make_cursor
    with wrap(binary) as cursor:  # type: ignore[arg-type]
        raw.prepare_threshold = None if bulk else 0
        try:
            cursor.execute(query, parameters)
        finally:
            raw.prepare_threshold = None
        return binary.fetchall() if binary.rownumber is not None else []


def _is_bulk(values: Iterable[Any]) -> bool:
    """A plan made while a table was small lasts until it is next analysed, and scans it for each value."""
    return any(len(value) > _MANY[type(value)] for value in values if type(value) in _MANY)


def columns(model: type[Model], alias: str) -> str:
    """All of them, in the order that `model.from_db` takes."""
    return ", ".join(f"{alias}.{field.column}" for field in model._meta.concrete_fields)


def array(values: Iterable[Any]) -> str:
    """A parameter for an array of numbers, UUIDs or plain words. psycopg adapts a list far more slowly."""
    return "{" + _encode(list(values))[1:-1].decode() + "}"


def bigints(values: Any) -> bytes:
    """A parameter for a NumPy array of whole numbers, of any shape. Neither side spells out or reads text."""
    items = np.empty(values.shape, [("size", ">i4"), ("value", ">i8")])
    items["size"], items["value"] = 8, values
    bounds = [number for length in values.shape for number in (length, 1)]
    header = struct.pack(f">{3 + len(bounds)}i", values.ndim, 0, postgres.types["int8"].oid, *bounds)
    return _Bigints(header + items.tobytes())
