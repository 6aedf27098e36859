"""Turns what writers send into columns. A bad line is named and left out, and the rest are kept."""

import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logs import ndjson, schema, times
from logs.schema import LINE

type Source = bytes | Sequence[dict[str, Any]] | pa.Table

# A clock that is further ahead than this would pin its lines to the end of every read.
MAX_AHEAD = times.HOUR
_DEFAULTS = {"stream": pa.scalar("stdout"), "message": pa.scalar("")}
_OUTPUT = pa.scalar("output")
_BAD_TIME = "`ts` must be an RFC 3339 time with a zone, such as 2026-01-31T12:00:00Z."


@dataclass
class Parsed:
    lines: pa.RecordBatch
    # For each line: the index of its source, which never falls, and its number in that source from 1.
    sources: NDArray[np.int64]
    numbers: NDArray[np.int64]
    # Source, line number and what is wrong.
    problems: list[tuple[int, int, str]] = field(default_factory=list)

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        self.lines = self.lines.filter(wanted)
        self.sources, self.numbers = self.sources[wanted], self.numbers[wanted]


def parse(sources: Sequence[Source], received: int, *, details: frozenset[str] = ndjson.DETAILS) -> Parsed:
    """Tables are Sandscope's own, so their values are not checked."""
    if all(isinstance(source, pa.Table) for source in sources):
        parsed = _from_tables(sources)
    else:
        parsed = _from_json(sources, details)
    _settle_times(parsed, received)
    _fill_defaults(parsed)
    return parsed


def _located(places: NDArray[np.int64], counts: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The sources and numbers of lines, from their places among those of all sources."""
    starts = np.cumsum(counts) - counts
    sources = np.repeat(np.arange(len(counts)), counts)[places]
    return sources, places - starts[sources] + 1


def _from_tables(tables: Sequence[Any]) -> Parsed:
    given = pa.concat_tables(tables, promote_options="default")
    present = set(given.schema.names)
    columns = [
        schema.whole(given[column.name]) if column.name in present else pa.nulls(len(given), column.type)
        for column in LINE
    ]
    lines = pa.RecordBatch.from_arrays(columns, schema=LINE)
    return Parsed(lines, *_located(np.arange(len(lines)), [len(table) for table in tables]))


def _from_json(sources: Sequence[Source], details: frozenset[str]) -> Parsed:
    bodies = list(map(_body, sources))
    lines, places, problems, ends = ndjson.decode(b"".join(bodies), details)
    before = ends.searchsorted(list(accumulate(map(len, bodies), initial=0)))
    counts = before[1:] - before[:-1]
    parsed = Parsed(lines, *_located(places, counts))
    if problems:
        owners, numbers = _located(np.array(list(problems)), counts)
        parsed.problems = list(zip(owners.tolist(), numbers.tolist(), problems.values(), strict=True))
    return parsed


def _body(source: Source) -> bytes:
    """Each line of it ends in a line feed."""
    if isinstance(source, pa.Table):
        raise TypeError("Tables cannot be appended in one call with lines in another form.")
    body = source.removeprefix(BOM_UTF8) if isinstance(source, bytes) else b"\n".join(map(_as_json, source))
    return body if body.endswith(b"\n") or not body else body + b"\n"


def _as_json(line: dict[str, Any]) -> bytes:
    if isinstance(ts := line.get("ts"), int | datetime):
        line = line | {"ts": times.to_text(ts) if isinstance(ts, int) else ts.isoformat()}
    try:
        return msgspec.json.encode(line)
    except UnicodeEncodeError:
        return json.dumps(line, default=str).encode()


def _settle_times(parsed: Parsed, received: int) -> None:
    written = parsed.lines["ts"]
    unreadable = []
    try:
        given = written.cast(schema.TIME)
        stamps = schema.integers(given.view(pa.int64()).fill_null(received) if given.null_count else given)
    except pa.ArrowInvalid:
        stamps = np.full(len(written), received)
        for row, text in enumerate(written.to_pylist()):
            try:
                if text is not None:
                    stamps[row] = min(max(times.from_text(text), -1), times.LATEST)
            except ValueError:
                unreadable.append(row)
    unlikely = (stamps < 0) | (stamps > received + MAX_AHEAD)
    if unlikely.any():
        rows = np.flatnonzero(unlikely)
        originals = written.take(rows).cast(pa.string()).to_pylist()
        attributes = parsed.lines["attributes"].take(rows).to_pylist()
        noted = {
            row: ndjson.with_attribute(old, "original_ts", original)
            for row, old, original in zip(rows.tolist(), attributes, originals, strict=True)
        }
        parsed.lines = schema.with_values(parsed.lines, "attributes", noted)
        stamps = np.where(unlikely, received, stamps)
    parsed.lines = schema.with_column(parsed.lines, "ts", schema.as_times(stamps))
    if unreadable:
        places = zip(parsed.sources[unreadable].tolist(), parsed.numbers[unreadable].tolist(), strict=True)
        parsed.problems += [(source, number, _BAD_TIME) for source, number in places]
        parsed.keep(~np.isin(np.arange(len(stamps)), unreadable))


def _fill_defaults(parsed: Parsed) -> None:
    lines = parsed.lines
    if lines["kind"].null_count:
        lines = schema.with_column(lines, "kind", lines["kind"].fill_null(_OUTPUT))
    output = pc.equal(lines["kind"], _OUTPUT)
    for name, default in _DEFAULTS.items():
        if lines[name].null_count and (missing := pc.and_not(output, lines[name].is_valid())).true_count:
            lines = schema.with_column(lines, name, pc.if_else(missing, default, lines[name]))
    parsed.lines = lines
