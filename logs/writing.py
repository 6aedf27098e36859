"""Numbers and stores encoded batches, for any number of logs, in one statement."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logs import batches, schema, sql, times


class _Batch(NamedTuple):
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


_USAGE = ("used_log", "used_fate", "used_reason", "used_lines", "used_bytes")
# Logs are locked in the order of their ids, so that two shipments never deadlock. Each log finds its
# batches by their places in the arrays: a join would be planned for ten of them, and be given a thousand.
_WRITE = f"""
    WITH locked AS (
        SELECT count(*) FROM (
            SELECT FROM logs_log WHERE id = ANY(%(ids)s::bigint[]) ORDER BY id FOR NO KEY UPDATE
        ) ordered
    ), moved AS (
        UPDATE logs_log SET head = head + total.lines, billed_bytes = billed_bytes + total.billed,
            billed_moment = billed_moment + total.billed * (%(received)s::bigint / {times.SECOND})::numeric
        FROM unnest(
            %(ids)s::bigint[], %(total_lines)s::int[], %(total_billed)s::bigint[],
            %(batches)s::int[], %(last_batch)s::int[]
        ) AS total (log, lines, billed, batches, last_batch)
        WHERE id = total.log AND (SELECT count >= 0 FROM locked)
        RETURNING id, head, head - total.lines AS before, batches, last_batch
    ), stored AS (
        INSERT INTO logs_batch (
            log_id, format, first_seq, last_seq, lines, first_ts, last_ts, first_received, last_received,
            kept, billed_bytes, raw_bytes, stored_bytes, data
        )
        SELECT id, {batches.FORMAT}, before + skip[n] + 1, before + skip[n] + lines[n], lines[n],
            first_ts[n], last_ts[n], %(received)s::bigint, %(received)s::bigint, kept[n], billed[n], raw[n],
            ends[n + 1] - ends[n], substring(%(data)b::bytea, ends[n] + 1, ends[n + 1] - ends[n])
        FROM moved, generate_series(last_batch - batches + 1, last_batch) n, (
            SELECT %(skip)s::int[], %(lines)s::int[], %(first_ts)s::bigint[], %(last_ts)s::bigint[],
                %(kept)s::bool[], %(billed)s::bigint[], %(raw)s::bigint[], %(ends)s::int[]
        ) AS new (skip, lines, first_ts, last_ts, kept, billed, raw, ends)
    ), counted AS (
        INSERT INTO logs_usage AS usage (log_id, day, fate, reason, lines, bytes)
        SELECT log, %(day)s::date, fate, reason, lines, bytes FROM unnest(
            %(used_log)s::bigint[], %(used_fate)s::text[], %(used_reason)s::text[],
            %(used_lines)s::bigint[], %(used_bytes)s::bigint[]
        ) AS used (log, fate, reason, lines, bytes)
        WHERE (SELECT count >= 0 FROM locked)
        ON CONFLICT (log_id, day, fate, reason)
        DO UPDATE SET lines = usage.lines + excluded.lines, bytes = usage.bytes + excluded.bytes
    )
    SELECT id, head FROM moved
"""


@dataclass
class Write:
    received: int
    # By log: lines, billed bytes and batches.
    totals: dict[int, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    _batches: list[_Batch] = field(default_factory=list)
    # By log, fate and reason: lines and bytes.
    _usage: dict[tuple[int, str, str], list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))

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
        starts = np.append(0, np.flatnonzero(sources[1:] != sources[:-1]) + 1)
        if len(lines) > batches.MAX_LINES or lines.get_total_buffer_size() > batches.MAX_BYTES:
            limits = {"max_lines": batches.MAX_LINES, "max_bytes": batches.MAX_BYTES}
            starts = np.union1d(starts, schema.split_points(schema.line_sizes(lines), **limits)[:-1])
        stamps, bounds = schema.integers(lines["ts"]), [*starts.tolist(), len(lines)]
        for source, start, end, first_ts, last_ts, size in zip(
            sources[starts].tolist(),
            bounds[:-1],
            bounds[1:],
            np.minimum.reduceat(stamps, starts).tolist(),
            np.maximum.reduceat(stamps, starts).tolist(),
            np.add.reduceat(printed, starts).tolist(),
            strict=True,
        ):
            log, kept = targets[source]
            total, count, billed = self.totals[log], end - start, size * kept
            data, raw = batches.encode(lines.slice(start, count))
            self._batches.append(_Batch(log, total[0], count, first_ts, last_ts, kept, billed, raw, data))
            total[:] = total[0] + count, total[1] + billed, total[2] + 1

    def count(self, log: int, fate: str, reason: str, lines: int, size: int) -> None:
        """The reason is a plain word, or empty."""
        self.totals.setdefault(log, [0, 0, 0])
        total = self._usage[log, fate, f'"{reason}"']
        total[0] += lines
        total[1] += size

    def store(self) -> dict[int, int]:
        """Returns the head of each log that still exists. The logs stay locked until the commit."""
        if not self.totals:
            return {}
        ids = sorted(self.totals)
        lines, billed, counts = zip(*map(self.totals.get, ids), strict=True)
        in_order = sorted(self._batches, key=attrgetter("log"))
        used = [(*key, *totals) for key, totals in self._usage.items()]
        arrays = {
            **dict.fromkeys((*_Batch._fields, *_USAGE), ()),
            **dict(zip(_Batch._fields, zip(*in_order, strict=True), strict=False)),
            **dict(zip(_USAGE, zip(*used, strict=True), strict=False)),
            "ids": ids,
            "total_lines": lines,
            "total_billed": billed,
            "batches": counts,
            "last_batch": accumulate(counts),
        }
        data = arrays.pop("data")
        arrays["ends"] = accumulate(map(len, data), initial=0)
        parameters = {name: sql.array(values) for name, values in arrays.items()}
        day = times.to_datetime(self.received).date()
        return dict(
            sql.rows(_WRITE, parameters | {"data": b"".join(data), "received": self.received, "day": day})
        )
