"""Moves output along with a container that is registered after it was discovered."""

import time

import numpy as np
import pyarrow as pa

from core.models import Session
from logs import schema, sequence, wakeups
from logs.models import Log
from logs.writing import Write


def move_output(source: Session, target: Session) -> None:
    logs = list(Log.objects.filter(session__in=[source, target]).order_by("id").select_for_update())
    existing = {log.command: log for log in logs if log.session_id == target.id}
    for log in (log for log in logs if log.session_id == source.id):
        there = existing.get(log.command)
        if there and there.head:
            _copy(log, there)
            log.delete()
            continue
        if there:
            there.delete()
        Log.objects.filter(id=log.id).update(session=target)
        # Its followers may hold keys of the project that it has left.
        wakeups.end_followers(log.id)


def _copy(source: Log, target: Log) -> None:
    """These lines have been masked and counted once already."""
    through = 0
    while through < source.head:
        run = sequence.read_after(source, through, max_bytes=2**22)
        through = run.through
        if len(run.table):
            lines = pa.concat_batches(run.table.select(schema.LINE.names).to_batches())
            printed = schema.lengths(lines["message"]).astype(np.int64)
            write = Write(time.time_ns())
            write.add(lines, np.zeros(len(lines), np.int64), printed, [(target.id, not source.keep_reason)])
            write.store()
