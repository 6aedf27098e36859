"""Reads the lines of parts that match. A column is decoded only once some line is known to need it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from core import cores
from logs import batches, blocks, parts, schema, times
from logs.filters import LogFilter
from logs.parts import BATCH, Part
from logs.windows import Hidden, Window

# Lines as read have `log` too, the id of their log.
ALL_COLUMNS = tuple(schema.STORED.names)
SHOWN_COLUMNS = (*schema.LINE.names, "seq")
KEY_COLUMNS = ("ts", "seq")
_OPEN_FILES = 8
_THREAD_LINES = 1000
# Decoding releases the interpreter's lock, so row groups are read side by side.
threads = ThreadPoolExecutor(min(len(cores.USABLE), 8), "row-groups", cores.use_all)


def deleted(hidden: Sequence[Hidden], column: Callable[[str], Any]) -> NDArray[np.bool_]:
    stamps, sequence = schema.integers(column("ts")), schema.integers(column("seq"))
    gone = np.zeros(len(stamps), bool)
    for deletion in hidden:
        covered = (stamps < deletion.before) & (sequence <= deletion.through)
        if deletion.instance is not None:
            own = pc.and_(pc.equal(column("instance"), deletion.instance), pc.equal(column("kind"), "output"))
            covered &= schema.flags(own)
        gone |= covered
    return gone


class Reader:
    def __init__(
        self, windows: Sequence[Window], wanted: LogFilter, names: Sequence[str] = ALL_COLUMNS
    ) -> None:
        self.windows = {window.log: window for window in windows}
        self.wanted, self.names = wanted, list(names)
        self._files: dict[int, blocks.File] = {}

    def read(
        self, step: Sequence[Part], since: int = 0, until: int = times.LATEST, *, ends: slice = slice(None)
    ) -> list[pa.Table]:
        """In no particular order. Raises `parts.Moved`.

        Of a row group's matches in time order, only `ends` are needed.
        """
        since = max(since, self.wanted.since or 0)
        until = until if self.wanted.until is None else min(until, self.wanted.until - 1)
        stored = [part for part in step if part.group != BATCH]
        files = self._open(stored)

        def in_group(part: Part) -> pa.Table | None:
            load = partial(files[part.id].read, part.group, present=part.columns)
            return self._matching([part], load, since, until, ends)

        # Small ones spend their time in Python, where threads only get in each other's way.
        large = len(stored) > 1 and sum(part.lines for part in stored) > _THREAD_LINES * len(stored)
        tables = list((threads.map if large else map)(in_group, stored))

        fresh = sorted(part for part in step if part.group == BATCH)
        missing = [part.id for part in fresh if part.data is None]
        data = dict(parts.fetch("logs_batch", missing)) if missing else {}
        # All logs are read as one, but for those with a deletion in progress.
        runs = defaultdict(list)
        for part in fresh:
            runs[self.windows[part.log].hidden].append(part)
        for run in runs.values():
            found = [
                batches.Stored(p.data or data[p.id], p.raw_bytes, p.lines, p.first_seq, p.first_received)
                for p in run
            ]
            tables.append(self._matching(run, batches.Batches(found).read, since, until, slice(None)))
        return [table for table in tables if table is not None]

    def _open(self, stored: Sequence[Part]) -> dict[int, blocks.File]:
        """The last few stay open for the next step, since a block in S3 is fetched whole."""
        files = self._files | parts.open_blocks({p.id: p.file for p in stored if p.id not in self._files})
        self._files = dict(list(files.items())[-_OPEN_FILES:])
        return files

    def _matching(
        self,
        run: Sequence[Part],
        load: Callable[..., dict[str, pa.Array]],
        since: int,
        until: int,
        ends: slice,
    ) -> pa.Table | None:
        loaded: dict[str, pa.Array] = {}

        def columns(*names: str) -> list[pa.Array]:
            if missing := [name for name in names if name not in loaded]:
                loaded.update(load(missing))
            return [loaded[name] for name in names]

        windows, counts = [self.windows[part.log] for part in run], [part.lines for part in run]
        mask = np.ones(sum(counts), bool)
        if any(part.first_ts < since or part.last_ts > until for part in run):
            stamps = schema.integers(columns("ts")[0])
            mask &= (stamps >= since) & (stamps <= until)
        if any(p.first_seq <= w.floor or p.last_seq > w.ceiling for p, w in zip(run, windows, strict=True)):
            floors, ceilings = np.repeat([(w.floor, w.ceiling) for w in windows], counts, axis=0).T
            sequence = schema.integers(columns("seq")[0])
            mask &= (sequence > floors) & (sequence <= ceilings)
        expiries = [window.expiry(part.kept) for part, window in zip(run, windows, strict=True)]
        if any(part.first_received < expiry for part, expiry in zip(run, expiries, strict=True)):
            mask &= schema.integers(columns("received")[0]) >= np.repeat(expiries, counts)
        if hidden := windows[0].hidden:
            mask &= ~deleted(hidden, lambda name: columns(name)[0])
        for names, test in self.wanted.tests:
            if mask.any():
                mask &= schema.flags(test(*columns(*names)))
        if not len(rows := np.flatnonzero(mask)):
            return None
        if len(rows[ends]) < len(rows):
            stamps, sequence = (schema.integers(column)[rows] for column in columns(*KEY_COLUMNS))
            rows = np.sort(rows[np.lexsort((sequence, stamps))[ends]])
        # A slice holds on to the whole row group, so it is not worth it for a few lines of many groups.
        if rows[-1] - rows[0] + 1 == len(rows) > len(mask) // 2:
            found = [column.slice(rows[0], len(rows)) for column in columns(*self.names)]
        else:
            chosen = pa.array(rows)
            rest = load([name for name in self.names if name not in loaded], chosen)
            found = [rest[name] if name in rest else loaded[name].take(chosen) for name in self.names]
        logs = np.repeat([part.log for part in run], counts)[rows]
        return pa.Table.from_arrays([*found, pa.array(logs)], [*self.names, "log"])
