"""SQL on the hot paths: prepared once for each connection, with binary results.

Django's own cursor sends each query as text, so PostgreSQL plans it anew, which for a join of a few
tables takes far longer than running it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

import msgspec
from django.db import connections
from psycopg import Cursor
from psycopg.pq import Format

# An array this long, as a list or as text, is worth a fresh plan.
_MANY: dict[type, int] = {list: 20, str: 400}
_encode = msgspec.json.Encoder().encode
_planning_once: WeakSet[Any] = WeakSet()


def rows(query: str, parameters: Mapping[str, Any] | Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
    """The text of `query` must not vary with its values, and one plan must suit them all."""
    connection = connections["default"]
    connection.ensure_connection()
    raw = connection.connection
    binary = Cursor(raw)
    binary.format = Format.BINARY
    wrap = connection.make_debug_cursor if connection.queries_logged else connection.make_cursor
    with wrap(binary) as cursor:  # type: ignore[arg-type]
        if raw not in _planning_once:
            with connection.wrap_database_errors:
                raw.execute("SET plan_cache_mode = force_generic_plan")
            _planning_once.add(raw)
        raw.prepare_threshold = None if _is_bulk(parameters) else 0
        try:
            cursor.execute(query, parameters)
        finally:
            raw.prepare_threshold = None
        return binary.fetchall() if binary.rownumber is not None else []


def _is_bulk(parameters: Mapping[str, Any] | Sequence[Any] | None) -> bool:
    """A plan made while a table was small lasts until it is next analysed, and scans it for each value."""
    values = parameters.values() if isinstance(parameters, Mapping) else parameters or ()
    return any(len(value) > _MANY[type(value)] for value in values if type(value) in _MANY)


def array(values: Iterable[Any]) -> str:
    """A parameter for an array of numbers, UUIDs or plain words. psycopg adapts a list far more slowly."""
    return "{" + _encode(list(values))[1:-1].decode() + "}"
