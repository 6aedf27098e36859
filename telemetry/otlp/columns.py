"""Protobuf fields of many messages at once, as columns.

Protobuf's own runtime makes a Python object for each field that is touched, which costs more than all the
rest of ingest or export. It still does the checking: what is read here it has written, and what is written
here it reads.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from core.errors import TooLarge

Integers = NDArray[np.int64]

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
# Reading takes a step for each field of the longest message. SDKs stop at 128 attributes by default.
MAX_FIELDS = 2048
_FIXED_SIZES = np.array([0, 8, 0, 0, 0, 4, 0, 0])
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

    def messages(self) -> "Messages":
        return Messages(self.data, self.starts, self.ends)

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
        return self.rows[fitting], self.data[self.starts[fitting, None] + np.arange(size)]


class Messages:
    """Messages that lie in one buffer, in order. They must be valid, and have no field number above 15."""

    def __init__(self, data: NDArray[np.uint8], starts: Integers, ends: Integers) -> None:
        self.data, self.count = data, len(starts)
        rows = np.flatnonzero(starts < ends)
        at, ends = starts[rows], ends[rows]
        steps = [(rows[:0],) * 5]
        while len(rows):
            if len(steps) > MAX_FIELDS:
                raise TooLarge("A record may have at most 2,000 attributes.")
            tags = data[at]
            fixed = _FIXED_SIZES[tags & 7]
            varints, after = _read_varints(data, at + 1, fixed == 0)
            at = after + fixed + varints * (tags & 7 == DELIMITED)
            steps.append((tags >> 3, rows, varints, after, at))
            if not (more := at < ends).all():
                rows, at, ends = rows[more], at[more], ends[more]
        self._numbers, *self._columns = map(np.concatenate, zip(*steps, strict=True))

    @classmethod
    def of(cls, messages: list[bytes]) -> "Messages":
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        ends = np.cumsum(sizes)
        return cls(np.frombuffer(b"".join(messages), np.uint8), ends - sizes, ends)

    def __getitem__(self, number: int) -> Field:
        found = np.flatnonzero(self._numbers == number)
        found = found[np.argsort(self._columns[0][found], kind="stable")]
        return Field(self.data, *(column[found] for column in self._columns))


def _read_varints(
    data: NDArray[np.uint8], at: Integers, wanted: NDArray[np.bool_]
) -> tuple[Integers, Integers]:
    """The values, and where each ends. One that is not wanted takes no bytes."""
    first = data[at]
    values, at = (first & 127).astype(np.int64), at + wanted
    rows, shift = np.flatnonzero(wanted & (first > 127)), 7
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
