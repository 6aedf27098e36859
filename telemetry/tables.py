"""For tables that a background writer fills in bulk while requests delete their owners."""

from collections.abc import Collection, Iterable
from typing import Any
from uuid import UUID

import msgspec
from django.db import connection, migrations, models

from core.models import Allocation, Session

# The options of a foreign key that `cascade` enforces. Django's own cascade takes several statements, and
# fails if a row arrives between them.
CASCADED: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False}


def cascade(table: str, column: str, owner: str) -> migrations.RunSQL:
    return migrations.RunSQL(
        f"ALTER TABLE {table} ADD CONSTRAINT {table}_{column}_cascade "
        f"FOREIGN KEY ({column}) REFERENCES {owner} ON DELETE CASCADE",
        f"ALTER TABLE {table} DROP CONSTRAINT {table}_{column}_cascade",
    )


def churning(table: str, *, fillfactor: int = 100) -> migrations.RunSQL:
    """Frees dead rows for reuse early. A fill factor of 50 lets every row be rewritten in its own page."""
    return migrations.RunSQL(
        f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.02, fillfactor = {fillfactor})",
        migrations.RunSQL.noop,
    )


def hold(model: type[models.Model], ids: Iterable[UUID]) -> set[UUID]:
    """Keeps rows from deletion until the transaction ends. Leaves out those that are gone or going."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT id FROM {model._meta.db_table} WHERE id = ANY(%s) FOR KEY SHARE SKIP LOCKED", [list(ids)]
        )
        return {id for (id,) in cursor.fetchall()}


def hand_over(model: Any, allocation: Allocation, source: Session) -> None:
    """Moves the one row that `model` has for each session, if it tells of this allocation."""
    moved = model.objects.filter(session=source, compute_id=allocation.id)
    if moved.exists():
        model.objects.filter(session=allocation.session).delete()
        moved.update(session=allocation.session)


def upsert(objects: list[Any], *, adding: Collection[str] = ()) -> None:
    """Saves objects of one model by primary key, several times faster than `bulk_create` does.

    The columns named in `adding` are added to those of an existing row. The others replace them.
    """
    if not objects:
        return
    meta = objects[0]._meta
    columns = [field.column for field in meta.concrete_fields]
    keys = ", ".join(field.column for field in meta.pk_fields)
    changes = ", ".join(
        f"{column} = EXCLUDED.{column}" + (f" + kept.{column}" if column in adding else "")
        for column in columns
    )
    rows = msgspec.json.encode([{column: getattr(each, column) for column in columns} for each in objects])
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {meta.db_table} AS kept "
            f"SELECT * FROM json_populate_recordset(NULL::{meta.db_table}, %s) "
            f"ON CONFLICT ({keys}) DO UPDATE SET {changes}",
            [rows.decode()],
        )
