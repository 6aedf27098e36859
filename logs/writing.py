"""Numbers and stores encoded batches, for any number of logs, in one statement."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logs import batches, schema, sql, times, usage

_USAGE = ("used_log", "used_fate", "used_reason", "used_lines", "used_bytes")
_USED = """
    SELECT log, %(day)s::date, fate, reason, lines, bytes FROM unnest(
        %(used_log)s::bigint[], %(used_fate)s::text[], %(used_reason)s::text[],
        %(used_lines)s::bigint[], %(used_bytes)s::bigint[]
    ) AS used (log, fate, reason, lines, bytes)
    WHERE log IN (SELECT id FROM moved)
"""
# Logs are locked in the order of their ids, so that two shipments never deadlock. In the same statement as
# the update, each log that another writer had changed would make PostgreSQL check the whole join again.
_LOCK = """
    SELECT count(*) FROM (
        SELECT FROM logs_log WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE
    ) locked
"""
_MANY_LOGS = 100
# The rows of two tables of numbers. One has a column for each log, and the other for each batch.
_LOG = ("lines", "billed", "first_batch", "last_batch")
_BATCH = ("lines", "first_ts", "last_ts", "kept", "counted", "billed", "raw", "size", "start", "skip")
_OF_LOG = {name: f"(%(logs)s::bigint[])[{row}][place]" for row, name in enumerate(_LOG, 1)}
_OF_BATCH = {name: f"(%(batches)s::bigint[])[{row}][n]" for row, name in enumerate(_BATCH, 1)}
# Each log finds its batches by their places: a join would be planned for ten, and be given a thousand.
_MOVE = """
    UPDATE logs_log SET head = head + {lines}, billed_bytes = billed_bytes + {billed},
        billed_moment = billed_moment + {billed} * %(second)s::numeric
    FROM unnest(%(ids)s::bigint[]) WITH ORDINALITY AS given (log, place) WHERE id = given.log
    RETURNING id, head, head - {lines} AS before, {first_batch} AS first_batch, {last_batch} AS last_batch
""".format(**_OF_LOG)
_INSERT = """
    INSERT INTO logs_batch (
        log_id, format, first_seq, last_seq, lines, first_ts, last_ts, first_received, last_received,
        kept, counted, billed_bytes, raw_bytes, stored_bytes, data
    )
    SELECT id, {format}, before + {skip} + 1, before + {skip} + {lines}, {lines}, {first_ts}, {last_ts},
        %(received)s::bigint, %(received)s::bigint, {kept} = 1, {counted} = 1, {billed}, {raw}, {size},
        substring(%(data)b::bytea, {start}::int + 1, {size}::int)
    FROM moved, generate_series(first_batch, last_batch) n
""".format(format=batches.FORMAT, **_OF_BATCH)


@cache
def _statement(others: tuple[str, ...]) -> str:
    steps = "".join(f", step_{at} AS ({step})" for at, step in enumerate((_INSERT, *others)))
    return f"WITH moved AS ({_MOVE}){steps} SELECT id, head FROM moved"


@dataclass
class Write:
    received: int
    # Every log that gets lines or usage.
    logs: set[int] = field(default_factory=set)
    # What else is to be stored if the lines are, and only then.
    riders: list[sql.Statement] = field(default_factory=list)
    # Each has a column for each batch: its log, and `_BATCH` as far as `size`.
    _batches: list[NDArray[np.int64]] = field(default_factory=lambda: [np.empty((9, 0), np.int64)])
    _data: list[bytes] = field(default_factory=list)
    # By log, fate and reason: lines and bytes.
    _usage: dict[tuple[int, str, str], list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))

    def add(
        self,
        lines: pa.RecordBatch,
        sources: NDArray[np.int64],
        printed: NDArray[np.int64],
        targets: list[tuple[int, bool]],
        *,
        counted: bool = False,
    ) -> None:
        """`targets` gives each source's log, and whether its lines are kept for good.

        With `counted`, the lines that are kept count as usage.
        """
        if not len(lines):
            return
        starts = np.append(0, np.flatnonzero(sources[1:] != sources[:-1]) + 1)
        if len(lines) > batches.MAX_LINES or lines.get_total_buffer_size() > batches.MAX_BYTES:
            limits = {"max_lines": batches.MAX_LINES, "max_bytes": batches.MAX_BYTES}
            starts = np.union1d(starts, schema.split_points(schema.line_sizes(lines), **limits)[:-1])
        stamps, bounds = schema.integers(lines["ts"]), np.append(starts, len(lines))
        logs, kept = np.array(targets, np.int64)[sources[starts]].T
        data, raw = batches.encode(lines, bounds)
        first_ts, last_ts = np.minimum.reduceat(stamps, starts), np.maximum.reduceat(stamps, starts)
        billed, counts = np.add.reduceat(printed, starts) * kept, bounds[1:] - starts
        figures = [logs, counts, first_ts, last_ts, kept, kept * counted, billed, raw, list(map(len, data))]
        self._batches.append(np.array(figures))
        self._data += data
        self.logs.update(logs.tolist())

    def count(self, log: int, fate: str, reason: str, lines: int, size: int) -> None:
        """For lines that are not kept. The reason is a plain word."""
        self.logs.add(log)
        total = self._usage[log, fate, reason]
        total[0] += lines
        total[1] += size

    def store(self) -> dict[int, int]:
        """Returns the head of each log that still exists. With several logs, call it in a transaction."""
        if not self.logs:
            return {}
        ids, added = np.array(sorted(self.logs)), np.concatenate(self._batches, axis=1)
        starts = added[-1].cumsum() - added[-1]
        order = added[0].argsort(kind="stable")
        logs, given = added[0, order], added[1:, order]
        first, after = logs.searchsorted(ids), logs.searchsorted(ids, "right")
        totals = np.zeros((2, len(logs) + 1), np.int64)
        given[[_BATCH.index("lines"), _BATCH.index("billed")]].cumsum(axis=1, out=totals[:, 1:])
        # How many of this write's lines for the same log come before each batch.
        skip = totals[0, :-1] - totals[0, logs.searchsorted(logs)]
        parameters = {
            "ids": sql.bigints(ids),
            "logs": sql.bigints(np.array([*(totals[:, after] - totals[:, first]), first + 1, after])),
            "batches": sql.bigints(np.array([*given, starts[order], skip])),
            "data": b"".join(self._data),
            "received": self.received,
            "second": self.received // times.SECOND,
        }
        others = [*self.riders, self._used()] if self._usage else self.riders
        for other in others:
            parameters |= other.parameters
        if len(ids) > _MANY_LOGS:
            # PostgreSQL reads a row twice if it changed while the statement waited. So wait in a short one.
            sql.rows(_LOCK, [sql.bigints(ids[:1])])
        if len(ids) > 1:
            sql.rows(_LOCK, [parameters["ids"]])
        return dict(sql.rows(_statement(tuple(other.query for other in others)), parameters))

    def _used(self) -> sql.Statement:
        used = [(*key, *totals) for key, totals in self._usage.items()]
        columns = dict(zip(_USAGE, map(sql.array, zip(*used, strict=True)), strict=True))
        day = times.to_datetime(self.received).date()
        return sql.Statement(usage.ADD.format(rows=_USED), columns | {"day": day})
