"""Reading in the order in which lines were committed, for exporters."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from logs import parts, schema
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


def read_after(log: Log | int, seq: int, *, max_bytes: int = 2**20, max_lines: int = 10_000) -> Run:
    """One line may exceed `max_bytes`. Where lines are gone the table may be empty, yet `through` moves."""
    while True:
        try:
            return _read(window_of(log if isinstance(log, int) else log.id), seq, max_bytes, max_lines)
        except parts.Moved:
            continue


def _read(window: Window, seq: int, max_bytes: int, max_lines: int) -> Run:
    head = window.ceiling
    found = sorted(parts.find([window._replace(floor=seq)], EVERYTHING), key=lambda part: part.first_seq)
    if not found:
        return Run(schema.STORED.empty_table(), max(head, seq), _evicted(window, seq, head, 0), head)
    start = max(seq, found[0].first_seq - 1)
    # Parts that begin beyond what the earlier ones can fill need not be read.
    ceiling, size = min(head, start + max_lines), 0
    for first_seq, same in groupby(found, lambda part: part.first_seq):
        if size >= max_bytes or first_seq > ceiling:
            ceiling = min(ceiling, first_seq - 1)
            break
        size += sum(part.raw_bytes for part in same if part.first_seq > seq)
    reader = Reader([window._replace(floor=seq, ceiling=ceiling)], EVERYTHING)
    tables = reader.read([part for part in found if part.first_seq <= ceiling])
    table = pa.concat_tables(tables).drop_columns("log") if tables else schema.STORED.empty_table()
    table = table.take(np.argsort(schema.integers(table["seq"])))
    fitting = max(1, int(np.searchsorted(np.cumsum(schema.line_sizes(table)), max_bytes, "right")))
    if fitting < len(table):
        table = table.slice(0, fitting)
        ceiling = int(schema.integers(table["seq"])[-1])
    present = int(np.count_nonzero(schema.integers(table["seq"]) <= window.evicted_through))
    return Run(table, ceiling, _evicted(window, seq, ceiling, present), head)


def _evicted(window: Window, floor: int, ceiling: int, present: int) -> int:
    return max(min(ceiling, window.evicted_through) - floor - present, 0)
