from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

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
    """Newest first. A call with no status of its own has its receipt's, and failing that is a success."""
    rows: Iterable[tuple] = calls.order_by("-at", "-id").values_list(
        *("external_id", "at", "tool_name", "duration_ms", "user_id"),
        *("run__external_id", "run__agent_id", "run__session_id", "status", "receipt__status"),
    )[: min(limit, WINDOW)]
    return [Call._make((*row[:-2], row[-2] or row[-1] or Status.SUCCESS.value)) for row in rows]
