"""Gives back, or wipes, the space that removed pieces took in PostgreSQL."""

import logging

from django.db import OperationalError, connection

logger = logging.getLogger(__name__)

TABLES = ("logs_batch", "logs_block")
# Rewriting a table shuts writers out, for about a second at this size.
MAX_REWRITE_BYTES = 256 * 2**20
LOCK_WAIT_MS = 500
LOCK_TRIES = 4


def reclaim(table: str) -> None:
    if not connection.in_atomic_block:
        with connection.cursor() as cursor:
            # Waiting for the lock makes a throttled autovacuum give way. Skipping would leave the room taken.
            cursor.execute(f"VACUUM {table}")


def wipe(table: str) -> None:
    """A plain vacuum leaves a row's bytes on disk until their space is used again. A rewrite does not."""
    reclaim(table)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_table_size(%s)", [table])
        if connection.in_atomic_block or cursor.fetchone()[0] > MAX_REWRITE_BYTES:
            return
        cursor.execute(f"SET lock_timeout = {LOCK_WAIT_MS}")
        try:
            for _ in range(LOCK_TRIES):
                try:
                    cursor.execute(f"VACUUM FULL {table}")
                    return
                except OperationalError as error:
                    logger.info("%s could not be rewritten (%s).", table, type(error.__cause__).__name__)
        finally:
            cursor.execute("RESET lock_timeout")
