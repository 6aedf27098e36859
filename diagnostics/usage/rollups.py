"""Keeps sums of receipts in step with the receipts, in the transaction that changes them."""

from collections.abc import Collection, Iterable
from uuid import UUID

from django.db import connection

from diagnostics.models import DayUsage, QuarterUsage, Rollup, SessionDay, SessionUsage

ROLLUPS: tuple[type[Rollup], ...] = (DayUsage, QuarterUsage, SessionUsage, SessionDay)
MEASURES = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cost_usd",
    "estimated_usd",
    "queries",
    "costed_queries",
    "estimated_queries",
)
# Each receipt that has usage, as a row with every column of every rollup.
RECEIPTS = """(
    SELECT receipt.id, run_id, receipt.project_id, at, started_at, user_id, agent_id, provider, model,
        session_id, parent_id = '' AS root, input_tokens, output_tokens, cache_read_tokens,
        cache_write_tokens, coalesce(cost_usd, 0) AS cost_usd, coalesce(estimated_usd, 0) AS estimated_usd,
        1 AS queries, (cost_usd IS NOT NULL)::int AS costed_queries,
        (estimated_usd IS NOT NULL)::int AS estimated_queries
    FROM diagnostics_receipt receipt
    JOIN diagnostics_run run ON run.id = run_id AND run.project_id = receipt.project_id
    WHERE input_tokens IS NOT NULL
) receipts"""


def bucket_sql(column: str, rollup: type[Rollup]) -> str:
    return f"date_bin('{rollup.WIDTH.total_seconds():.0f} seconds', {column}, timestamptz 'epoch')"


def lock(project_id: UUID) -> None:
    """Until the transaction ends. A project's writers take turns, so each sees all that came before."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"usage {project_id}"])


def count(sign: int, *, runs: Collection[int] = (), receipts: Collection[int] = ()) -> None:
    """Adds (+1) or takes out (-1) these receipts and all those of these runs, as they are stored now."""
    if not runs and not receipts:
        return
    inserts = ", ".join(f"{rollup._meta.model_name} AS ({_insert(rollup, sign)})" for rollup in ROLLUPS)
    with connection.cursor() as cursor:
        cursor.execute(
            f"""WITH chosen AS (
                SELECT * FROM {RECEIPTS} WHERE run_id = ANY(%s::bigint[]) OR id = ANY(%s::bigint[])
            ), {inserts} SELECT""",
            [list(runs), list(receipts)],
        )


def _insert(rollup: type[Rollup], sign: int) -> str:
    keys = ", ".join(
        bucket_sql(name, rollup) if name in ("at", "started_at") else name for name in rollup.KEY
    )
    return f"""
        INSERT INTO {rollup._meta.db_table} AS stored ({", ".join([*rollup.KEY, *MEASURES])})
        SELECT {keys}, {", ".join(f"{sign} * sum({name})" for name in MEASURES)} FROM chosen GROUP BY {keys}
        ON CONFLICT ({", ".join(rollup.KEY)}) DO UPDATE
        SET {", ".join(f"{name} = stored.{name} + excluded.{name}" for name in MEASURES)}"""


def measure_sessions(session_ids: Iterable[UUID | None]) -> None:
    """Sets each session's tokens to the sum over its root Turns, or to null if they recorded none."""
    if not (ids := list(set(session_ids) - {None})):
        return
    with connection.cursor() as cursor:
        cursor.execute(
            """UPDATE core_session session SET (input_tokens, output_tokens) = (
                SELECT sum(input_tokens + cache_read_tokens + cache_write_tokens), sum(output_tokens)
                FROM diagnostics_sessionusage WHERE session_id = session.id AND root AND queries > 0
            ) WHERE id = ANY(%s)""",
            [ids],
        )
