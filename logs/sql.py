"""SQL on the hot paths, with binary parameters and results. Django's own cursor sends both as text."""

from collections.abc import Mapping
from typing import Any

from django.db import connection
from psycopg import Cursor
from psycopg.pq import Format


def rows(query: str, parameters: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
    connection.ensure_connection()
    binary = Cursor(connection.connection)
    binary.format = Format.BINARY
    wrap = connection.make_debug_cursor if connection.queries_logged else connection.make_cursor
    with wrap(binary) as cursor:  # type: ignore[arg-type]
        cursor.execute(query, parameters)
        return binary.fetchall() if binary.rownumber is not None else []


# From `logs_log log` to its app, if it has one, and its plan.
LOG_TO_PLAN = """
    logs_log log
    LEFT JOIN core_app app ON app.id = log.app_id
    LEFT JOIN core_session session ON session.id = log.session_id
    JOIN core_project project ON project.id = coalesce(app.project_id, session.project_id)
    JOIN core_account account ON account.id = project.account_id
    JOIN core_plan plan ON plan.name = account.plan_id
"""
RETENTION_DAYS = "least(app.log_retention_days, plan.log_retention_days)"
