"""Merges parts into the order of (time, log, sequence number), forwards or backwards, in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logs import parts, schema, times
from logs.cursors import Position
from logs.filters import LogFilter
from logs.parts import Part
from logs.reader import SHOWN_COLUMNS, Reader
from logs.windows import Window

# Lines wait in memory while an unread part may hold earlier ones. Past this much, the latest of them are
# let go, and read again in another pass.
MAX_WAITING_BYTES = 48 * 2**20
# The most that is read at a time.
MAX_STEP_BYTES = 8 * 2**20
MAX_STEP_PARTS = 512
# A search reads as many lines as its matches so far suggest, up to this many times what it has read.
MAX_GROWTH = 32


def scan(
    windows: Sequence[Window],
    wanted: LogFilter,
    *,
    limit: int,
    after: Position | None = None,
    backward: bool = False,
    names: Sequence[str] = SHOWN_COLUMNS,
) -> Iterator[pa.Table]:
    """The first `limit` lines beyond a position, in the direction of travel. No table is empty."""
    while limit > 0:
        merge = _Pass(windows, wanted, names, after, -1 if backward else 1)
        try:
            for table in merge.run(limit):
                limit -= len(table)
                after = position(table, -1)
                yield table
        except parts.Moved:
            continue
        if merge.horizon is None:
            return


def position(table: pa.Table, row: int) -> Position:
    ts, log, seq = (int(schema.integers(table[name])[row]) for name in ("ts", "log", "seq"))
    return ts, log, seq


def _up_to(keys: NDArray[np.int64], bound: Position) -> NDArray[np.bool_]:
    ts, log, seq = keys
    return (ts < bound[0]) | (ts == bound[0]) & ((log < bound[1]) | (log == bound[1]) & (seq <= bound[2]))


class _Pass:
    """Going backwards, it negates every key, and so can always work from the least key up."""

    def __init__(
        self,
        windows: Sequence[Window],
        wanted: LogFilter,
        names: Sequence[str],
        after: Position | None,
        sign: int,
    ) -> None:
        self.windows, self.wanted, self.sign = windows, wanted, sign
        self.reader = Reader(windows, wanted, names)
        self.after = after and (after[0] * sign, after[1] * sign, after[2] * sign)
        # Once lines have been let go: the last key that this pass can vouch for.
        self.horizon: Position | None = None

    def _least_key(self, part: Part) -> Position:
        if self.sign > 0:
            return part.first_ts, part.log, part.first_seq
        return -part.last_ts, -part.log, -part.last_seq

    def _times(self) -> tuple[int, int]:
        start, end = (key and abs(key[0]) for key in (self.after, self.horizon))
        since, until = (start, end) if self.sign > 0 else (end, start)
        return since or 0, times.LATEST if until is None else until

    def run(self, limit: int) -> Iterator[pa.Table]:
        queue = sorted(
            parts.find(self.windows, self.wanted, *self._times()), key=self._least_key, reverse=True
        )
        waiting: list[pa.Table] = []
        step_lines, wanted, seen, found = limit, limit, 0, 0
        while queue and limit > 0:
            # With no position to skip to, a row group's first matches are all that count.
            ends = slice(None) if self.after else slice(limit) if self.sign > 0 else slice(-limit, None)
            step = _step(queue, step_lines)
            matches = self.reader.read(step, *self._times(), ends=ends)
            waiting += matches
            seen, found = seen + sum(part.lines for part in step), found + sum(map(len, matches))
            # Each merge has a cost of its own, so steps at least double.
            step_lines = max(2 * step_lines, min(seen * (wanted - found) // (found or 1), seen * MAX_GROWTH))
            if self.horizon and queue and self._least_key(queue[-1]) > self.horizon:
                queue.clear()
            if waiting:
                ready, waiting = self._split(waiting, self._least_key(queue[-1]) if queue else None, limit)
                if len(ready):
                    limit -= len(ready)
                    yield ready

    def _split(
        self, tables: list[pa.Table], unread: Position | None, limit: int
    ) -> tuple[pa.Table, list[pa.Table]]:
        """Into the lines that come before all unread ones, in order, and those that must wait."""
        table = pa.concat_tables(tables)
        keys = np.array([schema.integers(table[name]) for name in ("ts", "log", "seq")]) * self.sign
        order = np.lexsort(keys[::-1])
        if self.after:
            order = order[~_up_to(keys, self.after)[order]]
        if self.horizon:
            order = order[_up_to(keys, self.horizon)[order]]
        ready = int(np.count_nonzero(_up_to(keys, unread)[order])) if unread else len(order)
        room = MAX_WAITING_BYTES * len(table) // max(table.get_total_buffer_size(), 1)
        if len(order) > (most := min(limit, ready + max(room, 1))):
            order = order[:most]
            self.horizon = tuple(keys[:, order[-1]].tolist())
        if len(order) < len(table) or (order[1:] < order[:-1]).any():
            table = table.take(order)
        return table.slice(0, ready), [table.slice(ready)] if ready < len(order) else []


def _step(queue: list[Part], lines: int) -> list[Part]:
    """Takes the next parts, until they hold this many lines."""
    step: list[Part] = []
    size = 0
    while (
        queue
        and (lines > 0 or _beside(queue[-1], step))
        and size < MAX_STEP_BYTES
        and len(step) < MAX_STEP_PARTS
    ):
        step.append(queue.pop())
        lines -= step[-1].lines
        size += step[-1].raw_bytes
    return step


def _beside(part: Part, step: list[Part]) -> bool:
    """A block's sorts of line cover the same times, so one row group is seldom enough."""
    return part.group != parts.BATCH and all(
        other.id == part.id and other.first_ts <= part.last_ts and part.first_ts <= other.last_ts
        for other in step
    )


def unordered(window: Window, wanted: LogFilter, names: Sequence[str]) -> Iterator[pa.Table]:
    """Every matching line. If it raises `parts.Moved`, start again."""
    reader, queue = Reader([window], wanted, names), parts.find([window], wanted)
    while queue:
        yield from reader.read(_step(queue, times.LATEST))
