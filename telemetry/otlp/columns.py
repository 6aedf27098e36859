"""Protobuf fields of many messages at once, as columns.

Protobuf's own runtime makes a Python object for each field that is touched, which costs more than all the
rest of ingest or export. It still does the checking: what is read here it has written, and what is written
here it reads.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor
from numpy.typing import NDArray

from core.errors import TooLarge

Integers = NDArray[np.int64]

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
# Reading takes a step for each field of the longest message. SDKs stop at 128 attributes by default.
MAX_FIELDS = 2048
_WIRE_TYPES = {
    **dict.fromkeys(
        (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_MESSAGE), DELIMITED
    ),
    **dict.fromkeys((FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FIXED64), FIXED64),
    FieldDescriptor.TYPE_FIXED32: FIXED32,
}
_UNKNOWN = -1
_NOTHING = pa.scalar(b"")


def scatter(rows: Integers, values: pa.Array, count: int) -> pa.Array:
    """A column that has these values in these rows, which rise, and nulls elsewhere."""
    if len(rows) == count:
        return values
    if not len(rows):
        return pa.nulls(count, values.type)
    places = np.full(count, -1)
    places[rows] = np.arange(len(rows))
    return values.take(pa.array(places, mask=places < 0))


class Field(NamedTuple):
    """Each occurrence of one field, in order: its message's row, and its value or where that lies."""

    data: NDArray[np.uint8]
    rows: Integers
    varints: Integers
    starts: Integers
    ends: Integers

    def messages(self, kind: Any) -> Messages:
        return Messages(kind, self.data, self.starts, self.ends)

    def texts(self, kind: pa.DataType = pa.string()) -> pa.Array:  # noqa: B008
        if not len(self.rows):
            return pa.array([], kind)
        # Every other value of this array is what lies between two of ours.
        offsets = np.column_stack([self.starts, self.ends]).astype(np.int32).ravel()
        both = pa.Array.from_buffers(
            kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        )
        return both.take(np.arange(0, len(offsets), 2))

    def sized(self, size: int) -> tuple[Integers, NDArray[np.uint8]]:
        """The rows whose value has this many bytes, and those bytes as a matrix."""
        fitting = self.ends - self.starts == size
        from_each_byte = np.ndarray(max(len(self.data) - size + 1, 0), f"V{size}", self.data, strides=(1,))
        return self.rows[fitting], from_each_byte[self.starts[fitting]].view(np.uint8).reshape(-1, size)


@cache
def _fixed_sizes(kind: Any) -> Integers:
    """By a tag's first byte: the size of its value, or 0 if a varint follows."""
    sizes = np.full(256, _UNKNOWN)
    for field in kind.DESCRIPTOR.fields:
        wire_type = _WIRE_TYPES.get(field.type, VARINT)
        if field.number < 16:
            sizes[field.number << 3 | wire_type] = {FIXED64: 8, FIXED32: 4}.get(wire_type, 0)
    return sizes


class Messages:
    """Messages of one kind that lie in one buffer, in order. Only fields 1 to 15 are read.

    Protobuf's runtime must have written them. It puts unknown fields last, so reading stops at the first.
    """

    def __init__(self, kind: Any, data: NDArray[np.uint8], starts: Integers, ends: Integers) -> None:
        self.data, self.count = data, len(starts)
        rows, at, sizes = np.arange(self.count), starts, _fixed_sizes(kind)
        steps = [(rows[:0],) * 5]
        while len(data):
            tags = data.take(at, mode="clip").astype(np.int64)
            fixed = sizes.take(tags)
            if len(more := ((at < ends) & (fixed != _UNKNOWN)).nonzero()[0]) < len(rows):
                rows, at, ends, tags, fixed = (column.take(more) for column in (rows, at, ends, tags, fixed))
            if not len(rows):
                break
            if len(steps) > MAX_FIELDS:
                raise TooLarge("A record may have at most 2,000 attributes.")
            varints, after = _read_varints(data, at + 1, fixed == 0)
            at = after + fixed + varints * (tags & 7 == DELIMITED)
            steps.append((tags >> 3, rows, varints, after, at))
        self._numbers, *self._columns = map(np.concatenate, zip(*steps, strict=True))

    @classmethod
    def of(cls, kind: Any, messages: list[bytes]) -> Messages:
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        ends = np.cumsum(sizes)
        return cls(kind, np.frombuffer(b"".join(messages), np.uint8), ends - sizes, ends)

    def __getitem__(self, number: int) -> Field:
        found = (self._numbers == number).nonzero()[0]
        rows = self._columns[0].take(found)
        if (rows[1:] < rows[:-1]).any():
            found = found.take(rows.argsort(kind="stable"))
        return Field(self.data, *(column.take(found) for column in self._columns))


def _read_varints(
    data: NDArray[np.uint8], at: Integers, wanted: NDArray[np.bool_]
) -> tuple[Integers, Integers]:
    """The values, and where each ends. One that is not wanted takes no bytes."""
    first = data.take(at)
    values, at = (first & 127).astype(np.int64), at + wanted
    rows, shift = (wanted & (first > 127)).nonzero()[0], 7
    while len(rows):
        following = data[at[rows]]
        values[rows] |= (following & 127).astype(np.int64) << shift
        at[rows] += 1
        rows, shift = rows[following > 127], shift + 7
    return values, at


def joined(*parts: Any) -> pa.Array:
    """Each row's parts end to end. A part is a binary column, whose nulls add nothing, or bytes for all."""
    return pc.binary_join_element_wise(*parts, _NOTHING, null_handling="replace")


def tag(number: int, wire_type: int) -> bytes:
    return bytes([number << 3 | wire_type])


def delimited(number: int, values: pa.Array) -> pa.Array:
    """Text, bytes or messages as a field. This and the next two take columns that have no nulls."""
    values = values.cast(pa.binary())
    return joined(_tagged_varints(tag(number, DELIMITED), pc.binary_length(values).to_numpy()), values)


def varint(number: int, values: pa.Array) -> pa.Array:
    return _tagged_varints(tag(number, VARINT), values.to_numpy())


def fixed64(number: int, values: pa.Array) -> pa.Array:
    return joined(tag(number, FIXED64), values.view(pa.binary(8)).cast(pa.binary()))


def _tagged_varints(tag: bytes, values: NDArray[Any]) -> pa.Array:
    rest: Any = values.astype(np.int64).view(np.uint64)
    width = 1 + max(1, -(-int(rest.max(initial=0)).bit_length() // 7))
    matrix, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    matrix[:, 0], sizes = tag[0], np.full(len(rest), 2, np.int32)
    for place in range(1, width):
        if place > 1:
            used[:, place] = rest > 0
            sizes += used[:, place]
        matrix[:, place] = (rest & 127).astype(np.uint8) | (rest > 127).view(np.uint8) << 7
        rest = rest >> 7
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    return pa.Array.from_buffers(
        pa.binary(), len(sizes), [None, pa.py_buffer(offsets), pa.py_buffer(matrix[used])]
    )
