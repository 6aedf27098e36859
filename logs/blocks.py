"""The lasting form of lines: a zstd Parquet file, with a zone map and a sketch for its row groups.

Request lines have row groups of their own, so a query for them reads no text, and so do failed ones among
many. Within each sort, lines are in time order. Columns with no value in the whole block are left out.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from logs import schema, sketch
from logs.models import Block

FORMAT = 1
# A row group is the least that a query reads. These keep that to a millisecond or two.
GROUP_LINES = 8192
GROUP_BYTES = 2 * 2**20
# For text. Numbers and random ids gain nothing from a level above 1.
ZSTD_LEVEL = 7

GROUP = np.dtype(
    [
        ("first_ts", "<i8"),
        ("last_ts", "<i8"),
        ("first_seq", "<i8"),
        ("last_seq", "<i8"),
        ("lines", "<i4"),
        ("raw_bytes", "<i4"),
        # One bit for each column of `schema.STORED` that has a value in it.
        ("columns", "<i4"),
        ("sketch_bytes", "<i4"),
        # -1 if no line has a status.
        ("max_status", "<i2"),
        # One bit for each of `schema.KINDS`.
        ("kinds", "<i2"),
    ]
)
# The other columns have few distinct values, and use dictionaries.
_ENCODINGS = {
    **dict.fromkeys(("ts", "seq"), "DELTA_BINARY_PACKED"),
    **dict.fromkeys(("message", "path", "attributes", "details"), "PLAIN"),
    **dict.fromkeys(("request_id", "trace_id", "span_id"), "DELTA_LENGTH_BYTE_ARRAY"),
    **dict.fromkeys(("bytes", "duration_ms"), "BYTE_STREAM_SPLIT"),
}
_BITS = {name: 1 << at for at, name in enumerate(schema.STORED.names)}
_TYPES = dict(zip(schema.STORED.names, schema.STORED.types, strict=True))
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_KINDS = pa.array(schema.KINDS)
_FAILED = pa.scalar(500, pa.int16())


def encode(lines: pa.Table) -> Block:
    """An unsaved block with the file in `data`. The caller sets its log, `kept` and `billed_bytes`."""
    stamps, sequence, received = (schema.integers(lines[name]) for name in ("ts", "seq", "received"))
    kinds = schema.whole(pc.index_in(lines["kind"], value_set=_KINDS)).to_numpy()
    order = np.lexsort((sequence, stamps))
    sizes = schema.line_sizes(lines)
    columns = _columns(lines, stamps)

    plan, sorts = [], _sorts(lines, kinds)[order]
    for rows in (order[sorts == sort] for sort in range(3)):
        if len(rows):
            bounds = schema.split_points(sizes[rows], max_lines=GROUP_LINES, max_bytes=GROUP_BYTES)
            plan += [rows[start:end] for start, end in pairwise(bounds)]
    # Lines mostly arrive in order, so a row group can be taken from a short stretch of them. Otherwise,
    # taking each from a table in many chunks would copy all of it each time.
    if sum(np.ptp(rows) for rows in plan) > 4 * len(lines):
        lines = lines.combine_chunks()

    sink = pa.BufferOutputStream()
    zones, keys = [], []
    with _writer(sink, columns) as writer:
        for rows in plan:
            group = lines.slice(rows.min(), np.ptp(rows) + 1).select(columns.names).take(rows - rows.min())
            stored = pa.array(stamps[rows] // _NANOSECONDS[columns[0].type.unit], columns[0].type)
            writer.write_table(schema.with_column(group, "ts", stored), row_group_size=len(rows))
            present = {name: group[name] for name in columns.names if not schema.is_empty(group[name])}
            keys.append(sketch.keys_of(present))
            zone = {
                "first_ts": stamps[rows[0]],
                "last_ts": stamps[rows[-1]],
                "first_seq": sequence[rows].min(),
                "last_seq": sequence[rows].max(),
                "lines": len(rows),
                "raw_bytes": sizes[rows].sum(),
                "columns": sum(map(_BITS.__getitem__, present)),
                "sketch_bytes": 0,
                "max_status": pc.max(present["status"]).as_py() if "status" in present else -1,
                "kinds": np.bitwise_or.reduce(1 << kinds[rows]),
            }
            zones.append(tuple(zone[name] for name in GROUP.names or ()))
    groups = np.array(zones, GROUP)
    bits, pages, widths = sketch.build(keys)
    groups["sketch_bytes"] = widths
    data = sink.getvalue().to_pybytes()
    return Block(
        format=FORMAT,
        first_seq=int(sequence.min()),
        last_seq=int(sequence.max()),
        lines=len(lines),
        first_ts=int(stamps.min()),
        last_ts=int(stamps.max()),
        first_received=int(received.min()),
        last_received=int(received.max()),
        raw_bytes=int(sizes.sum()),
        stored_bytes=len(data) + len(bits) + groups.nbytes,
        data=data,
        groups=groups.tobytes(),
        sketch=bits,
        sketch_pages=pages,
        sketch_page_bytes=sum(widths),
    )


def _sorts(lines: pa.Table, kinds: np.ndarray) -> np.ndarray:
    requests = kinds == schema.KINDS.index("request")
    if np.count_nonzero(requests) <= GROUP_LINES:
        return requests
    return requests * (1 + schema.flags(pc.greater_equal(lines["status"], _FAILED)))


def _columns(lines: pa.Table, stamps: np.ndarray) -> pa.Schema:
    # Deltas of times that are whole milliseconds would waste 20 bits a line as nanoseconds.
    unit = next(unit for unit, ns in _NANOSECONDS.items() if not (stamps % ns).any())
    columns = schema.STORED.set(0, pa.field("ts", pa.timestamp(unit, "UTC")))
    return pa.schema([column for column in columns if not schema.is_empty(lines[column.name])])


def _writer(sink: pa.BufferOutputStream, columns: pa.Schema) -> pq.ParquetWriter:
    encodings = {name: encoding for name, encoding in _ENCODINGS.items() if name in columns.names}
    return pq.ParquetWriter(
        sink,
        columns,
        compression="zstd",
        compression_level={
            name: ZSTD_LEVEL if encodings.get(name) == "PLAIN" else 1 for name in columns.names
        },
        use_dictionary=[name for name in columns.names if name not in encodings],
        column_encoding=encodings,
        data_page_size=2 * GROUP_BYTES,
        write_statistics=["ts"],
        store_schema=False,
    )


class File:
    """A block's Parquet file, by its path or its bytes. Several threads may read it at once."""

    def __init__(self, source: str | bytes) -> None:
        if isinstance(source, str):
            # An open file stays readable after it is removed.
            self._source = pa.OSFile(source)
            self._metadata, self._places = _cached_footer(source)
        else:
            self._source = pa.BufferReader(source)
            self._metadata, self._places = _footer(self._source)

    def read(self, group: int, names: Sequence[str], present: int = -1) -> dict[str, pa.Array]:
        """Columns of a row group, with the types of `schema.STORED`. `present` is its `columns` bits."""
        columns = {}
        if stored := [name for name in names if name in self._places and present & _BITS[name]]:
            reader = pq.ParquetReader()
            reader.open(self._source, metadata=self._metadata, pre_buffer=False)
            table = reader.read_row_groups(
                [group], [self._places[name] for name in stored], use_threads=False
            )
            columns = dict(zip(stored, map(schema.whole, table.columns), strict=True))
        if "ts" in columns:
            scale = _NANOSECONDS[columns["ts"].type.unit]
            columns["ts"] = pa.array(schema.integers(columns["ts"]) * scale, schema.TIME)
        if len(stored) < len(names):
            count = self._metadata.row_group(group).num_rows
            columns |= {name: pa.nulls(count, _TYPES[name]) for name in names if name not in columns}
        return columns

    def read_all(self) -> list[pa.Table]:
        groups = (self.read(group, schema.STORED.names) for group in range(self._metadata.num_row_groups))
        return [pa.table(columns, schema.STORED) for columns in groups]


def _footer(source: Any) -> tuple[pq.FileMetaData, dict[str, int]]:
    metadata = pq.read_metadata(source)
    return metadata, {name: at for at, name in enumerate(metadata.schema.names)}


# A file never changes, and its footer holds no log text.
_cached_footer = lru_cache(maxsize=64)(_footer)
