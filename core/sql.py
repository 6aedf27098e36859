"""SQL on the hot paths: prepared once for each connection, with binary results.

Django's own cursor sends each query as text, so PostgreSQL plans it anew, which for a join of a few
tables takes far longer than running it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

from django.db import connections
from psycopg import Cursor
from psycopg.pq import Format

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
        raw.prepare_threshold = 0
        try:
            cursor.execute(query, parameters)
        finally:
            raw.prepare_threshold = None
        return binary.fetchall() if binary.rownumber is not None else []


def array(values: Iterable[Any]) -> str:
    """A parameter for an array of numbers, UUIDs or plain words. psycopg adapts a list far more slowly."""
    return "{" + ",".join(map(str, values)) + "}"
