"""The lasting form of lines: a zstd Parquet file, with a zone map and a sketch for its row groups.

`logs.layout` makes the row groups. Columns with no value in the whole block are left out.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from logs import layout, schema, sketch, uuids
from logs.models import Block

# In format 1, a row group was in time order too. Both are read in the same way.
FORMAT = 2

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
# With a name of its own, other programs can read files with either type as one table.
_UUIDS = "request_uuid"
_READ_AS = {_UUIDS: "request_id"}
# The other columns have few distinct values, and use dictionaries.
_ENCODINGS = {
    **dict.fromkeys(("ts", "seq"), "DELTA_BINARY_PACKED"),
    **dict.fromkeys(schema.FREE_TEXT, "DELTA_BYTE_ARRAY"),
    **dict.fromkeys(("request_id", "trace_id", "span_id"), "DELTA_LENGTH_BYTE_ARRAY"),
    **dict.fromkeys(("bytes", "duration_ms"), "BYTE_STREAM_SPLIT"),
    _UUIDS: "PLAIN",
}
_BITS = {name: 1 << at for at, name in enumerate(schema.STORED.names)}
_TYPES = dict(zip(schema.STORED.names, schema.STORED.types, strict=True))
_CODED = {name for name, kind in _TYPES.items() if kind == pa.string() and name not in _ENCODINGS}
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_KINDS = pa.array(schema.KINDS)


def encode(lines: pa.Table) -> Block:
    """An unsaved block with the file in `data`. The caller sets its log, `kept` and `billed_bytes`."""
    stamps, sequence, received = (schema.integers(lines[name]) for name in ("ts", "seq", "received"))
    kinds = schema.whole(pc.index_in(lines["kind"], value_set=_KINDS)).to_numpy()
    sizes = schema.line_sizes(lines)
    columns, plan = _columns(lines, stamps), layout.row_groups(lines, kinds, sizes)
    # Lines mostly arrive in order, so a row group can be taken from a short stretch of them. Otherwise,
    # taking each from a table in many chunks would copy all of it each time.
    if sum(np.ptp(rows) for rows in plan) > 4 * len(lines):
        lines = lines.combine_chunks()

    sink = pa.BufferOutputStream()
    zones, keys = [], []
    with _writer(sink, columns) as writer:
        for rows in plan:
            present = _take(lines, rows)
            stored = [
                _as_stored(present.get(_READ_AS.get(column.name, column.name)), column.type, len(rows))
                for column in columns
            ]
            writer.write_batch(pa.RecordBatch.from_arrays(stored, schema=columns), row_group_size=len(rows))
            keys.append(sketch.keys_of(present))
            zone = {
                "first_ts": stamps[rows].min(),
                "last_ts": stamps[rows].max(),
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


def _columns(lines: pa.Table, stamps: np.ndarray) -> pa.Schema:
    # Deltas of times that are whole milliseconds would waste 20 bits a line as nanoseconds.
    unit = next(unit for unit, ns in _NANOSECONDS.items() if np.array_equal(stamps // ns * ns, stamps))
    types = {name: kind for name, kind in _TYPES.items() if not schema.is_empty(lines[name])}
    types["ts"] = pa.timestamp(unit, "UTC")
    if "request_id" in types and uuids.are_all(lines["request_id"]):
        del types["request_id"]
        types[_UUIDS] = pa.uuid()
    return pa.schema(types)


def _take(lines: pa.Table, rows: np.ndarray) -> dict[str, pa.Array]:
    """The columns that have a value in these rows."""
    start = rows.min()
    stretch, places = lines.slice(start, rows.max() + 1 - start), rows - start
    names = [name for name in lines.column_names if _has_any(stretch[name], places)]
    return dict(zip(names, map(schema.whole, stretch.select(names).take(places).columns), strict=True))


def _has_any(column: pa.ChunkedArray, rows: np.ndarray) -> bool:
    if schema.is_empty(column):
        return False
    return not column.null_count or bool(schema.flags(column.is_valid())[rows].any())


def _as_stored(column: pa.Array | None, kind: pa.DataType, count: int) -> pa.Array:
    if column is None:
        return pa.nulls(count, kind)
    if column.type == kind:
        return column
    if kind == pa.uuid():
        return uuids.from_text(column)
    return schema.as_times(schema.integers(column) // _NANOSECONDS[kind.unit], kind)


def _as_read(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.DictionaryArray):
        return column.dictionary_decode()
    if isinstance(column, pa.ExtensionArray):
        return uuids.to_text(column)
    if isinstance(column, pa.TimestampArray) and (unit := column.type.unit) != "ns":
        return schema.as_times(schema.integers(column) * _NANOSECONDS[unit])
    return column


def _writer(sink: pa.BufferOutputStream, columns: pa.Schema) -> pq.ParquetWriter:
    encodings = {name: encoding for name, encoding in _ENCODINGS.items() if name in columns.names}
    return pq.ParquetWriter(
        sink,
        columns,
        compression="zstd",
        compression_level=1,
        use_dictionary=[name for name in columns.names if name not in encodings],
        column_encoding=encodings,
        data_page_size=2 * layout.GROUP_BYTES,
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

    def read(
        self, group: int, names: Sequence[str], rows: pa.Array | None = None, *, present: int = -1
    ) -> dict[str, pa.Array]:
        """Columns of a row group, with the types of `schema.STORED`. `present` is its `columns` bits."""
        columns = {}
        if stored := [name for name in names if name in self._places and present & _BITS[name]]:
            # Only the rows that are wanted need be spelled out.
            coded = [] if rows is None else [self._places[name] for name in stored if name in _CODED]
            reader = pq.ParquetReader()
            reader.open(
                self._source,
                metadata=self._metadata,
                read_dictionary=coded,
                pre_buffer=False,
                arrow_extensions_enabled=True,
            )
            table = reader.read_row_groups(
                [group], [self._places[name] for name in stored], use_threads=False
            )
            found = (table if rows is None else table.take(rows)).columns
            columns = dict(zip(stored, map(_as_read, map(schema.whole, found)), strict=True))
        if len(stored) < len(names):
            count = self._metadata.row_group(group).num_rows if rows is None else len(rows)
            columns |= {name: pa.nulls(count, _TYPES[name]) for name in names if name not in columns}
        return columns

    def read_all(self) -> list[pa.Table]:
        groups = (self.read(group, schema.STORED.names) for group in range(self._metadata.num_row_groups))
        return [pa.table(columns, schema.STORED) for columns in groups]


def _footer(source: Any) -> tuple[pq.FileMetaData, dict[str, int]]:
    metadata = pq.read_metadata(source)
    return metadata, {_READ_AS.get(name, name): at for at, name in enumerate(metadata.schema.names)}


# A file never changes, and its footer holds no log text.
_cached_footer = lru_cache(maxsize=64)(_footer)
