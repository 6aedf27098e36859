"""Reads the lines of parts that match. A column is decoded only once some line is known to need it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logs import batches, blocks, parts, schema, times
from logs.filters import LogFilter
from logs.parts import BATCH, Part
from logs.windows import Hidden, Window

# Lines as read have `log` too, the id of their log.
ALL_COLUMNS = tuple(schema.STORED.names)
KEY_COLUMNS = ("ts", "seq")
_OPEN_FILES = 8
# Decoding releases the interpreter's lock, so row groups are read side by side.
threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "row-groups")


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
        """In no particular order. Of a row group's matches, only `ends` are needed. Raises `parts.Moved`."""
        since = max(since, self.wanted.since or 0)
        until = until if self.wanted.until is None else min(until, self.wanted.until - 1)
        groups = [
            partial(self._matching, [part], partial(self._load, self._open(part), part), since, until, ends)
            for part in step
            if part.group != BATCH
        ]
        tables = (
            list(threads.map(lambda read: read(), groups)) if len(groups) > 1 else [read() for read in groups]
        )

        fresh = sorted(part for part in step if part.group == BATCH)
        missing = [part.id for part in fresh if part.data is None]
        data = dict(parts.fetch("logs_batch", missing)) if missing else {}
        for _, same in groupby(fresh, lambda part: (part.log, part.kept)):
            run = list(same)
            stored = [
                batches.Stored(p.data or data[p.id], p.raw_bytes, p.lines, p.first_seq, p.first_received)
                for p in run
            ]
            tables.append(self._matching(run, batches.Batches(stored).read, since, until, slice(None)))
        return [table for table in tables if table is not None]

    def _open(self, part: Part) -> blocks.File:
        if part.id not in self._files:
            if len(self._files) >= _OPEN_FILES:
                del self._files[next(iter(self._files))]
            self._files[part.id] = parts.open_block(part.id, part.file)
        return self._files[part.id]

    @staticmethod
    def _load(file: blocks.File, part: Part, names: list[str]) -> dict[str, pa.Array]:
        return file.read(part.group, names, part.columns)

    def _matching(
        self,
        run: Sequence[Part],
        load: Callable[[list[str]], dict[str, pa.Array]],
        since: int,
        until: int,
        ends: slice,
    ) -> pa.Table | None:
        loaded: dict[str, pa.Array] = {}

        def columns(*names: str) -> list[pa.Array]:
            if missing := [name for name in names if name not in loaded]:
                loaded.update(load(missing))
            return [loaded[name] for name in names]

        window = self.windows[run[0].log]
        expiry = window.expiry(run[0].kept)
        mask = np.ones(sum(part.lines for part in run), bool)
        for name, low, high, least, most in (
            ("ts", since, until, min(p.first_ts for p in run), max(p.last_ts for p in run)),
            (
                "seq",
                window.floor + 1,
                window.ceiling,
                min(p.first_seq for p in run),
                max(p.last_seq for p in run),
            ),
            ("received", expiry, times.LATEST, min(p.first_received for p in run), 0),
        ):
            if least < low or most > high:
                values = schema.integers(columns(name)[0])
                mask &= (values >= low) & (values <= high)
        if window.hidden:
            mask &= ~deleted(window.hidden, lambda name: columns(name)[0])
        for names, test in self.wanted.tests:
            if mask.any():
                mask &= schema.flags(test(*columns(*names)))
        if not len(rows := np.flatnonzero(mask)[ends]):
            return None
        lines = pa.RecordBatch.from_arrays(columns(*self.names), self.names)
        # A slice holds on to the whole row group, so it is not worth it for a few lines of many groups.
        adjacent = rows[-1] - rows[0] + 1 == len(rows) > len(mask) // 2
        lines = lines.slice(rows[0], len(rows)) if adjacent else lines.take(rows)
        return pa.Table.from_batches([lines.append_column("log", pa.array(np.full(len(rows), window.log)))])
