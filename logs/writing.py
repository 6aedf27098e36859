"""Numbers and stores encoded batches, for any number of logs, in one statement."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logs import batches, schema, sql, times, usage

_BATCH = ("log", "lines", "first_ts", "last_ts", "kept", "counted", "billed", "raw")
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
    SELECT count(*) FROM unnest(%s::bigint[]) AS wanted (log),
        LATERAL (SELECT FROM logs_log WHERE id = wanted.log FOR NO KEY UPDATE) locked
"""
# Each log finds its batches by their places in the arrays: a join would be planned for ten of them, and be
# given a thousand.
_WRITE = f"""
    WITH moved AS (
        UPDATE logs_log SET head = head + total.lines, billed_bytes = billed_bytes + total.billed,
            billed_moment = billed_moment + total.billed * (%(received)s::bigint / {times.SECOND})::numeric
        FROM unnest(
            %(ids)s::bigint[], %(total_lines)s::int[], %(total_billed)s::bigint[],
            %(batches)s::int[], %(last_batch)s::int[]
        ) AS total (log, lines, billed, batches, last_batch)
        WHERE id = total.log
        RETURNING id, head, head - total.lines AS before, batches, last_batch
    ), stored AS (
        INSERT INTO logs_batch (
            log_id, format, first_seq, last_seq, lines, first_ts, last_ts, first_received, last_received,
            kept, counted, billed_bytes, raw_bytes, stored_bytes, data
        )
        SELECT id, {batches.FORMAT}, before + skip[n] + 1, before + skip[n] + lines[n], lines[n],
            first_ts[n], last_ts[n], %(received)s::bigint, %(received)s::bigint, kept[n], counted[n],
            billed[n], raw[n], size[n], substring(%(data)b::bytea, start[n] + 1, size[n])
        FROM moved, generate_series(last_batch - batches + 1, last_batch) n, (
            SELECT %(skip)s::int[], %(lines)s::int[], %(first_ts)s::bigint[], %(last_ts)s::bigint[],
                %(kept)s::bool[], %(counted)s::bool[], %(billed)s::bigint[], %(raw)s::bigint[],
                %(start)s::int[], %(size)s::int[]
        ) AS new (skip, lines, first_ts, last_ts, kept, counted, billed, raw, start, size)
    ), used AS ({usage.ADD.format(rows=_USED)})
    SELECT id, head FROM moved
"""


@dataclass
class Write:
    received: int
    # Every log that gets lines or usage.
    logs: set[int] = field(default_factory=set)
    # Each has a row for each of `_BATCH`, and a column for each batch.
    _batches: list[NDArray[np.int64]] = field(default_factory=lambda: [np.empty((len(_BATCH), 0), np.int64)])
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
        self._batches.append(np.array([logs, counts, first_ts, last_ts, kept, kept * counted, billed, raw]))
        self._data += data
        self.logs.update(logs.tolist())

    def count(self, log: int, fate: str, reason: str, lines: int, size: int) -> None:
        """For lines that are not kept. The reason is a plain word."""
        self.logs.add(log)
        total = self._usage[log, fate, reason]
        total[0] += lines
        total[1] += size

    def store(self) -> dict[int, int]:
        """Call it in a transaction. Returns the head of each log that still exists."""
        if not self.logs:
            return {}
        ids, added = np.array(sorted(self.logs)), np.concatenate(self._batches, axis=1)
        sizes = np.array(list(map(len, self._data)), np.int64)
        order = added[0].argsort(kind="stable")
        arrays = dict(zip(_BATCH, added[:, order], strict=True))
        logs = arrays.pop("log")
        first, after = logs.searchsorted(ids), logs.searchsorted(ids, "right")
        lines, billed = (np.append(0, arrays[name].cumsum()) for name in ("lines", "billed"))
        arrays |= {
            "ids": ids,
            "total_lines": lines[after] - lines[first],
            "total_billed": billed[after] - billed[first],
            "batches": after - first,
            "last_batch": after,
            # How many of this write's lines for the same log come before each batch.
            "skip": lines[:-1] - lines[logs.searchsorted(logs)],
            "start": (sizes.cumsum() - sizes)[order],
            "size": sizes[order],
        }
        used = [(*key, *totals) for key, totals in self._usage.items()]
        parameters = {
            **{name: sql.array(values.tolist()) for name, values in arrays.items()},
            **{name: sql.array([row[at] for row in used]) for at, name in enumerate(_USAGE)},
            "data": b"".join(self._data),
            "received": self.received,
            "day": times.to_datetime(self.received).date(),
        }
        if len(ids) > 1:
            sql.rows(_LOCK, [parameters["ids"]])
        return dict(sql.rows(_WRITE, parameters))
