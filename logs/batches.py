"""The form in which a write is first stored: the buffers of its columns, end to end.

Most writes have a few lines for each of many logs. A Parquet file costs half a millisecond however few lines
it has, and an Arrow message 20 microseconds. Here one call cuts all the logs' batches from the same buffers.
A batch has no sequence numbers inside, so it is encoded before its log is locked.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from logs import schema

FORMAT = 1
# A larger write is stored as several batches, so that reading any one takes little memory.
MAX_LINES = 8192
MAX_BYTES = 4 * 2**20
_LZ4 = pa.Codec("lz4_raw")

# The sections of a batch. First, for each line, one bit for each column that it has a value in. Then, for
# each column, its values or its strings' lengths, less the nulls, and its text.
_SECTIONS = 1 + 2 * len(schema.LINE)
# Where each section starts, and where the last ends.
_HEADER = struct.Struct(f"<{_SECTIONS + 1}I")
_PLACES = {name: at for at, name in enumerate(schema.LINE.names)}
_TYPES = schema.LINE.types
_NUMBERS = {pa.int16(): "<i2", pa.int64(): "<i8", schema.TIME: "<i8", pa.float64(): "<f8", pa.bool_(): "?"}
_STORED_AS = [
    np.dtype(_NUMBERS.get(column.type) or ("<i4" if column.name in schema.FREE_TEXT else "<u2"))
    for column in schema.LINE
]
_STRINGS = {at for at, kind in enumerate(_TYPES) if kind == pa.string()}
_FEW = 8
_NOTHING = pa.scalar(b"")


class Stored(NamedTuple):
    data: bytes
    raw_bytes: int
    lines: int
    first_seq: int
    received: int


def encode(lines: pa.RecordBatch, bounds: NDArray[np.int64]) -> tuple[list[Any], list[int]]:
    """One batch from each bound to the next, and their sizes before compression."""
    present = np.zeros(len(lines), np.uint32)
    # Each has its bytes, and where each batch's share starts.
    sections: dict[int, tuple[Any, Any]] = {0: (present, bounds * 4)}
    for valid, columns in _by_nulls(lines):
        rows: Any = slice(None) if valid is None else valid.nonzero()[0]
        places = bounds if valid is None else rows.searchsorted(bounds)
        present[rows] |= sum(1 << at for at in columns)
        for at, column in columns.items():
            kind = _STORED_AS[at]
            if at in _STRINGS:
                values, text, offsets = _strings(column, rows, kind)
                sections[2 * at + 2] = text, offsets[bounds]
            else:
                values = _numbers(column, kind)[rows]
            sections[2 * at + 1] = values, places * kind.itemsize
    raw = _joined(dict(sorted(sections.items())))
    return [min(data, _LZ4.compress(data, asbytes=True), key=len) for data in raw], list(map(len, raw))


def _by_nulls(lines: pa.RecordBatch) -> Iterator[tuple[NDArray[np.bool_] | None, dict[int, pa.Array]]]:
    """The columns in use, by the lines that have a value in them. Most come and go together."""
    alike: dict[Any, dict[int, pa.Array]] = defaultdict(dict)
    count = len(lines)
    for at, column in enumerate(lines.columns):
        if (nulls := column.null_count) < count:
            alike[nulls and (column.offset, column.buffers()[0].to_pybytes())][at] = column
    for nulls, columns in alike.items():
        yield schema.valid(next(iter(columns.values()))) if nulls else None, columns


def _strings(column: pa.Array, rows: Any, kind: np.dtype) -> tuple[NDArray[Any], Any, NDArray[np.int32]]:
    """The lengths in these rows, the text, and where each row starts in that."""
    offsets = schema.offsets(column)
    lengths = (offsets[1:] - offsets[:-1])[rows]
    # Arrow lets a null hide text.
    if len(lengths) < len(column) and lengths.sum() < offsets[-1] - offsets[0]:
        return _strings(column.take(np.arange(len(column))), rows, kind)
    return lengths.astype(kind, casting="same_value", copy=False), column.buffers()[2] or b"", offsets


def _numbers(column: pa.Array, kind: np.dtype) -> NDArray[Any]:
    if kind == np.bool_:
        return schema.flags(column)
    return np.frombuffer(column.buffers()[1], kind, len(column), column.offset * kind.itemsize)


def _joined(sections: dict[int, tuple[Any, Any]]) -> list[Any]:
    """Each batch's header and its share of each section."""
    cuts = np.array([places for _, places in sections.values()], np.int32)
    sizes = np.zeros((_SECTIONS + 1, cuts.shape[1] - 1), np.uint32)
    sizes[0], sizes[1:][list(sections)] = _HEADER.size, cuts[:, 1:] - cuts[:, :-1]
    headers = np.ascontiguousarray(sizes.cumsum(axis=0, dtype=np.uint32).T)
    parts = [headers, *(values for values, _ in sections.values())]
    cuts = np.vstack([np.arange(len(headers) + 1, dtype=np.int32) * _HEADER.size, cuts])
    # Arrow's join is far faster for each batch, but takes long to set up.
    if len(headers) <= _FEW:
        views = [memoryview(part).cast("B") for part in parts]
        return [
            b"".join([view[start:end] for view, start, end in zip(views, *edges, strict=True)])
            for edges in pairwise(cuts.T.tolist())
        ]
    joined = pc.binary_join_element_wise(*map(_cut, parts, cuts, strict=True), _NOTHING)
    whole = memoryview(joined.buffers()[2])
    return [whole[start:end] for start, end in pairwise(schema.offsets(joined).tolist())]


def _cut(values: Any, places: NDArray[np.int32]) -> pa.Array:
    buffers = [None, pa.py_buffer(places), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.binary(), len(places) - 1, buffers)


class Batches:
    """Several batches as one run of lines. A column is put together only when it is asked for."""

    def __init__(self, stored: Sequence[Stored]) -> None:
        self._stored = stored
        self._raw = [
            memoryview(data if len(data) == size else _LZ4.decompress(data, size))
            for data, size, *_ in stored
        ]
        self._starts = [_HEADER.unpack_from(raw) for raw in self._raw]
        self._counts = [batch.lines for batch in stored]
        self._present = np.frombuffer(self._section(0), np.uint32)

    @cached_property
    def _used(self) -> tuple[int, int]:
        """The bits of the columns in which some line has a value, and in which all have."""
        return int(np.bitwise_or.reduce(self._present)), int(np.bitwise_and.reduce(self._present))

    def read(self, names: Sequence[str], rows: pa.Array | None = None) -> dict[str, pa.Array]:
        """With the types of `schema.STORED`."""
        columns = [self._column(name) for name in names]
        if rows is not None and names:
            columns = pa.RecordBatch.from_arrays(columns, names).take(rows).columns
        return dict(zip(names, columns, strict=True))

    def _column(self, name: str) -> pa.Array:
        count = len(self._present)
        if name == "received":
            return schema.as_times(np.repeat([batch.received for batch in self._stored], self._counts))
        if name == "seq":
            before = np.cumsum(self._counts) - self._counts
            firsts = np.repeat([batch.first_seq for batch in self._stored] - before, self._counts)
            return pa.array(firsts + np.arange(count))
        at = _PLACES[name]
        kind, (in_some, in_all) = _TYPES[at], self._used
        if not in_some >> at & 1:
            return pa.nulls(count, kind)
        values, valid = np.frombuffer(self._section(2 * at + 1), _STORED_AS[at]), None
        if not in_all >> at & 1:
            flags, given = self._present & 1 << at != 0, values
            values, valid = np.zeros(count, given.dtype), _bits(flags)
            values[flags.nonzero()] = given
        if kind == pa.string():
            offsets = np.zeros(count + 1, np.int32)
            values.cumsum(dtype=np.int32, out=offsets[1:])
            buffers = [pa.py_buffer(offsets), pa.py_buffer(self._section(2 * at + 2))]
        else:
            buffers = [_bits(values) if kind == pa.bool_() else pa.py_buffer(values)]
        return pa.Array.from_buffers(kind, count, [valid, *buffers])

    def _section(self, number: int) -> bytes:
        return b"".join(
            [raw[at[number] : at[number + 1]] for raw, at in zip(self._raw, self._starts, strict=True)]
        )


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
