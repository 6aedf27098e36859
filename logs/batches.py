"""The form in which a write is first stored: the buffers of its columns, end to end.

Most writes have a few lines for each of many logs. A Parquet file costs half a millisecond however few lines
it has, and an Arrow message 20 microseconds. Here one call cuts all the logs' batches from the same buffers.
A batch has no sequence numbers inside, so it is encoded before its log is locked.
"""

import struct
from collections.abc import Sequence
from functools import cached_property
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
    sections: dict[int, tuple[Any, Any]] = {0: (present, bounds * 4)}
    for at, column in enumerate(lines.columns):
        if schema.is_empty(column):
            continue
        places = bounds
        if column.null_count:
            valid = schema.valid(column)
            rows = valid.nonzero()[0]
            values, places = _values(column, _STORED_AS[at], rows), rows.searchsorted(bounds)
            present |= valid * np.uint32(1 << at)
        else:
            values = _values(column, _STORED_AS[at], slice(None))
            present |= 1 << at
        sections[2 * at + 1] = values, places * values.itemsize
        if column.type == pa.string():
            offsets = schema.offsets(column)
            # Arrow lets a null hide text.
            if column.null_count and values.sum() < offsets[-1] - offsets[0]:
                column = column.take(np.arange(len(column)))
                offsets = schema.offsets(column)
            sections[2 * at + 2] = column.buffers()[2] or b"", offsets[bounds]
    cuts = np.array([places for _, places in sections.values()], np.int32)
    sizes = np.zeros((_SECTIONS + 1, len(bounds) - 1), np.uint32)
    sizes[0], sizes[1:][list(sections)] = _HEADER.size, cuts[:, 1:] - cuts[:, :-1]
    headers = np.ascontiguousarray(sizes.cumsum(axis=0, dtype=np.uint32).T)
    joined = pc.binary_join_element_wise(
        _cut(headers, np.arange(len(bounds), dtype=np.int32) * _HEADER.size),
        *(_cut(values, places) for (values, _), places in zip(sections.values(), cuts, strict=True)),
        _NOTHING,
    )
    whole, raw_sizes = memoryview(joined.buffers()[2]), headers[:, -1].tolist()
    starts = schema.offsets(joined).tolist()
    return [_packed(whole[at : at + size]) for at, size in zip(starts, raw_sizes, strict=False)], raw_sizes


def _values(column: pa.Array, kind: np.dtype, rows: Any) -> NDArray[Any]:
    if column.type == pa.bool_():
        return schema.flags(column)[rows]
    if column.type == pa.string():
        return schema.lengths(column)[rows].astype(kind, casting="same_value", copy=False)
    return np.frombuffer(column.buffers()[1], kind, len(column), column.offset * kind.itemsize)[rows]


def _cut(values: Any, places: NDArray[np.int32]) -> pa.Array:
    buffers = [None, pa.py_buffer(places), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.binary(), len(places) - 1, buffers)


def _packed(raw: memoryview) -> Any:
    return min(raw, _LZ4.compress(raw, asbytes=True), key=len)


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

    def read(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """With the types of `schema.STORED`."""
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> pa.Array:
        count = len(self._present)
        if name == "received":
            return pa.array(np.repeat([batch.received for batch in self._stored], self._counts), schema.TIME)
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
