"""Keeps a backup and the deletion of stored objects apart.

A backup dumps the database and then copies the objects, so none may go in between.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

LOCK = "hashtext('sandscope stored objects')"


def may_delete_objects() -> bool:
    """Ask in a transaction. If true, no backup starts until that ends."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_try_advisory_xact_lock_shared({LOCK})")
        return cursor.fetchone()[0]


@contextmanager
def objects_held() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_lock({LOCK})")
        try:
            yield
        finally:
            cursor.execute(f"SELECT pg_advisory_unlock({LOCK})")
