"""How logs tells higher apps. Each is sent inside the transaction that stores the lines, if there is one."""

from django.dispatch import Signal

# lines: pyarrow.RecordBatch of `logs.schema.LINE`; rows: those that are request lines of apps, before any
# is sampled out or dropped; sources: for each of those, its place in apps: list[UUID | None].
# A receiver stores nothing itself. It may return a `core.sql.Statement`, which is run with the write.
requests_seen = Signal()
# projects: Collection[UUID], those of the logs that were written to.
lines_stored = Signal()
# log_id: int, app_id: UUID | None, reason: str (empty when lines are kept for good again)
keeping_changed = Signal()
# instance: Instance. Each receiver returns a dict of fields for its `instance.stopped` line.
stop_facts = Signal()
