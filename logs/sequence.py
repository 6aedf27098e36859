"""Reading in the order in which lines were committed, for exporters."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from logs import parts, schema, windows
from logs.models import Log
from logs.query import EVERYTHING, window_of
from logs.reader import Reader
from logs.windows import Window


@dataclass(frozen=True)
class Run:
    # With the columns of `schema.STORED`.
    table: pa.Table
    # Pass this as `seq` next time.
    through: int
    # How many lines in between were lost to retention or the size cap.
    evicted: int
    head: int


@dataclass(frozen=True)
class Runs:
    """As `Run`, for the logs that the limits reached. The table has `log` too, and one log after another."""

    table: pa.Table
    through: dict[int, int]
    evicted: dict[int, int]


def read_after(log: Log | int, seq: int, *, max_bytes: int = 2**20, max_lines: int = 10_000) -> Run:
    """One line may exceed `max_bytes`. Where lines are gone the table may be empty, yet `through` moves."""
    while True:
        window = window_of(log if isinstance(log, int) else log.id)
        try:
            runs = _read([window._replace(floor=seq)], max_bytes, max_lines)
        except parts.Moved:
            continue
        return Run(
            runs.table.drop_columns("log"), runs.through[window.log], runs.evicted[window.log], window.ceiling
        )


def read_many(seqs: dict[int, int], *, max_bytes: int, max_lines: int) -> Runs:
    """Reads each log in turn from its number, in the same few queries for any number of logs."""
    while True:
        current = {window.log: window for window in windows.current(seqs)}
        try:
            return _read(
                [current[id]._replace(floor=seqs[id]) for id in seqs if id in current], max_bytes, max_lines
            )
        except parts.Moved:
            continue


def _read(wanted: list[Window], max_bytes: int, max_lines: int) -> Runs:
    planned, found = _plan(wanted, max_bytes, max_lines)
    tables = Reader(planned, EVERYTHING).read(found)
    table = pa.concat_tables(tables or [schema.STORED.append(pa.field("log", pa.int64())).empty_table()])
    table, place_of = table.combine_chunks(), {window.log: place for place, window in enumerate(planned)}
    ids, inverse = np.unique(schema.integers(table["log"]), return_inverse=True)
    places = np.array([place_of[id] for id in ids.tolist()], np.int64)[inverse]
    order = np.lexsort((schema.integers(table["seq"]), places))
    fitting = max(1, int(np.searchsorted(np.cumsum(schema.line_sizes(table)[order]), max_bytes, "right")))
    table, places = table.take(order[:fitting]), places[order[:fitting]]
    numbers = schema.integers(table["seq"])
    if fitting < len(order):
        planned = [*planned[: places[-1]], planned[places[-1]]._replace(ceiling=int(numbers[-1]))]
    early = numbers <= np.array([window.evicted_through for window in planned], np.int64)[places]
    present = np.bincount(places[early], minlength=len(planned)).tolist()
    return Runs(
        table,
        {window.log: max(window.ceiling, window.floor) for window in planned},
        {
            window.log: max(min(window.ceiling, window.evicted_through) - window.floor - count, 0)
            for window, count in zip(planned, present, strict=True)
        },
    )


def _plan(wanted: list[Window], max_bytes: int, max_lines: int) -> tuple[list[Window], list[parts.Part]]:
    """Narrows the windows: parts that begin beyond what the earlier ones can fill need not be read."""
    listed = defaultdict(list)
    for part in sorted(parts.find(wanted, EVERYTHING), key=lambda part: part.first_seq):
        listed[part.log].append(part)
    planned: list[Window] = []
    found = []
    for window in wanted:
        if planned and (max_bytes <= 0 or max_lines <= 0):
            break
        if own := listed[window.log]:
            start = max(window.floor, own[0].first_seq - 1)
            ceiling = min(window.ceiling, start + max_lines)
            for first_seq, same in groupby(own, lambda part: part.first_seq):
                if max_bytes <= 0 or first_seq > ceiling:
                    ceiling = min(ceiling, first_seq - 1)
                    break
                max_bytes -= sum(part.raw_bytes for part in same if part.first_seq > window.floor)
            window, max_lines = window._replace(ceiling=ceiling), max_lines - (ceiling - start)
            found += [part for part in own if part.first_seq <= ceiling]
        planned.append(window)
    return planned, found
