"""Numbers and stores encoded batches, for any number of logs, in one statement."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logs import batches, schema, sql, times


class _Row(NamedTuple):
    log: int
    # How many of this write's lines for the log come before it.
    skip: int
    lines: int
    first_ts: int
    last_ts: int
    kept: bool
    billed: int
    raw: int
    data: bytes


# Logs are locked in the order of their ids, so that two shipments never deadlock.
_WRITE = f"""
    WITH new AS (
        SELECT * FROM unnest(
            %(log)b::bigint[], %(skip)b::bigint[], %(lines)b::int[], %(first_ts)b::bigint[],
            %(last_ts)b::bigint[], %(kept)b::bool[], %(billed)b::bigint[], %(raw)b::bigint[],
            %(data)b::bytea[]
        ) AS new (log, skip, lines, first_ts, last_ts, kept, billed, raw, data)
    ), locked AS (
        SELECT id FROM logs_log WHERE id = ANY(%(ids)b::bigint[]) ORDER BY id FOR NO KEY UPDATE
    ), moved AS (
        UPDATE logs_log SET head = head + total.lines, billed_bytes = billed_bytes + total.billed,
            billed_moment = billed_moment + total.billed * (%(received)s::bigint / {times.SECOND})
        FROM (SELECT log, sum(lines) AS lines, sum(billed) AS billed FROM new GROUP BY log) total
        WHERE id = total.log AND id = ANY(ARRAY(SELECT id FROM locked))
        RETURNING id, head, head - total.lines AS before
    ), stored AS (
        INSERT INTO logs_batch (
            log_id, format, first_seq, last_seq, lines, first_ts, last_ts, first_received, last_received,
            kept, billed_bytes, raw_bytes, stored_bytes, data
        )
        SELECT log, {batches.FORMAT}, before + skip + 1, before + skip + lines, lines, first_ts, last_ts,
            %(received)s, %(received)s, kept, billed, raw, length(data), data
        FROM new JOIN moved ON moved.id = new.log
    ), counted AS (
        INSERT INTO logs_usage AS usage (log_id, day, fate, reason, lines, bytes)
        SELECT log, %(day)s, fate, reason, lines, bytes FROM unnest(
            %(used_log)b::bigint[], %(used_fate)b::text[], %(used_reason)b::text[],
            %(used_lines)b::bigint[], %(used_bytes)b::bigint[]
        ) AS used (log, fate, reason, lines, bytes)
        WHERE log IN (SELECT id FROM locked)
        ON CONFLICT (log_id, day, fate, reason)
        DO UPDATE SET lines = usage.lines + excluded.lines, bytes = usage.bytes + excluded.bytes
    )
    SELECT id, head FROM moved
"""


@dataclass
class Write:
    received: int
    rows: list[_Row] = field(default_factory=list)
    # By log, fate and reason: lines and bytes.
    usage: dict[tuple[int, str, str], list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    _lines: dict[int, int] = field(default_factory=lambda: defaultdict(int))

    def add(
        self,
        lines: pa.RecordBatch,
        sources: NDArray[np.int64],
        printed: NDArray[np.int64],
        targets: list[tuple[int, bool]],
    ) -> None:
        """`targets` gives each source's log, and whether its lines are kept for good."""
        if not len(lines):
            return
        starts = np.flatnonzero(np.diff(sources, prepend=-1))
        if len(lines) > batches.MAX_LINES or lines.get_total_buffer_size() > batches.MAX_BYTES:
            limits = {"max_lines": batches.MAX_LINES, "max_bytes": batches.MAX_BYTES}
            starts = np.union1d(starts, schema.split_points(schema.line_sizes(lines), **limits)[:-1])
        stamps = schema.integers(lines["ts"])
        for source, start, count, first_ts, last_ts, size in zip(
            sources[starts].tolist(),
            starts.tolist(),
            np.diff(starts, append=len(lines)).tolist(),
            np.minimum.reduceat(stamps, starts).tolist(),
            np.maximum.reduceat(stamps, starts).tolist(),
            np.add.reduceat(printed, starts).tolist(),
            strict=True,
        ):
            log, kept = targets[source]
            data, raw = batches.encode(lines.slice(start, count))
            self.rows.append(
                _Row(log, self._lines[log], count, first_ts, last_ts, kept, size * kept, raw, data)
            )
            self._lines[log] += count

    def count(self, log: int, fate: str, reason: str, lines: int, size: int) -> None:
        total = self.usage[log, fate, reason]
        total[0] += lines
        total[1] += size

    def store(self) -> dict[int, int]:
        """Returns the new head of each log that got lines. The logs stay locked until the commit."""
        if not self.rows and not self.usage:
            return {}
        used = [(*key, *totals) for key, totals in self.usage.items()]
        names = ("used_log", "used_fate", "used_reason", "used_lines", "used_bytes")
        parameters = {
            **{name: [row[at] for row in self.rows] for at, name in enumerate(_Row._fields)},
            **{name: [row[at] for row in used] for at, name in enumerate(names)},
            "ids": list({*self._lines, *(row[0] for row in used)}),
            "received": self.received,
            "day": times.to_datetime(self.received).date(),
        }
        return dict(sql.rows(_WRITE, parameters))
