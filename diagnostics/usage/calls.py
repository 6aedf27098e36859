from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection
from django.db.models import F, QuerySet

from diagnostics.models import Status, ToolCall

# Bounds one answer's memory, whatever limit is asked for.
WINDOW = 100_000


class Call(NamedTuple):
    id: str
    at: datetime
    tool_name: str
    duration_ms: float | None
    user_id: str
    run_id: str
    agent_id: str
    session_id: UUID | None
    status: str


def latest(calls: QuerySet[ToolCall], limit: int) -> list[Call]:
    """Newest first."""
    rows = calls.order_by("-at", "-id").values_list(
        *("external_id", "at", "tool_name", "duration_ms", "user_id"),
        *("run__external_id", "run__agent_id", "run__session_id", "status", "receipt__status"),
    )
    return _calls(rows[: min(limit, WINDOW)])


def latest_with_status(calls: QuerySet[ToolCall], status: str, limit: int) -> list[Call]:
    """Two queries, since one with an OR could use no index and would read every call."""
    own = calls.filter(status=status)
    inherited = calls.filter(status="", receipt__status=status, receipt__run=F("run"))
    both = latest(own, limit) + latest(inherited, limit)
    return sorted(both, key=lambda call: call.at, reverse=True)[:limit]


def latest_of_user(project_id: UUID, user_id: str, limit: int) -> list[Call]:
    """`latest` for the route that clients poll, where building the query took longer than running it."""
    with connection.cursor() as cursor:
        cursor.execute(
            """SELECT call.external_id, call.at, tool_name, duration_ms, call.user_id,
                run.external_id, agent_id, session_id, call.status, receipt.status
            FROM diagnostics_toolcall call
            JOIN diagnostics_run run ON run.id = call.run_id
            LEFT JOIN diagnostics_receipt receipt ON receipt.id = call.receipt_id
            WHERE call.project_id = %s AND call.user_id = %s ORDER BY call.at DESC, call.id DESC LIMIT %s""",
            [project_id, user_id, min(limit, WINDOW)],
        )
        return _calls(cursor.fetchall())


def _calls(rows: Iterable[tuple[Any, ...]]) -> list[Call]:
    """A call with no status of its own has its receipt's, and failing that is a success."""
    return [Call._make((*row[:-2], row[-2] or row[-1] or Status.SUCCESS.value)) for row in rows]
