"""Gives back, or wipes, the space that removed pieces took in PostgreSQL."""

import logging

from django.db import OperationalError, connection

logger = logging.getLogger(__name__)

TABLES = ("logs_batch", "logs_block")
# Rewriting a table shuts writers out, for about a second at this size.
MAX_REWRITE_BYTES = 256 * 2**20
LOCK_WAIT_MS = 500
LOCK_TRIES = 4
# Writers queue behind a rewrite that waits, so one that only saves room gives up sooner.
BRIEF_WAIT_MS = 20
SPARE_BYTES = 2**19


def reclaim(table: str) -> None:
    """Vacuum never shrinks an index, so an empty table is rewritten. That need not read what was removed."""
    if connection.in_atomic_block:
        return
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT NOT EXISTS (SELECT FROM {table}), pg_table_size(%s)", [table])
        empty, total = cursor.fetchone()
    if empty and SPARE_BYTES < total <= MAX_REWRITE_BYTES and _rewrite(table, tries=1, wait_ms=BRIEF_WAIT_MS):
        return
    rows, total = _vacuum(table)
    if not rows and total > SPARE_BYTES:
        _rewrite(table, tries=1, wait_ms=BRIEF_WAIT_MS)


def wipe(table: str) -> None:
    """A plain vacuum leaves a row's bytes on disk until their space is used again. A rewrite does not."""
    if not connection.in_atomic_block and _vacuum(table)[1] <= MAX_REWRITE_BYTES:
        _rewrite(table, tries=LOCK_TRIES, wait_ms=LOCK_WAIT_MS)


def _vacuum(table: str) -> tuple[int, int]:
    """Returns the size of its rows, and that with their long values."""
    with connection.cursor() as cursor:
        # Waiting for the lock makes a throttled autovacuum give way. Skipping would leave the room taken.
        cursor.execute(f"VACUUM {table}")
        cursor.execute("SELECT pg_relation_size(%s), pg_table_size(%s)", [table, table])
        return cursor.fetchone()


def _rewrite(table: str, *, tries: int, wait_ms: int) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SET lock_timeout = {wait_ms}")
        try:
            for _ in range(tries):
                try:
                    cursor.execute(f"VACUUM FULL {table}")
                    return True
                except OperationalError as error:
                    logger.info("%s could not be rewritten (%s).", table, type(error.__cause__).__name__)
        finally:
            cursor.execute("RESET lock_timeout")
    return False
