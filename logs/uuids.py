"""A column of UUIDs as 16 bytes each. Compressed as text, they take a sixth more."""

import binascii

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from logs import schema

_RUNS, _HYPHENS = ["V8", "V4", "V4", "V4", "V12"], [8, 13, 18, 23]
_DIGITS = np.dtype(",".join(_RUNS))
# The same runs of digits, with room between them.
_TEXT = np.dtype({"names": list("abcde"), "formats": _RUNS, "offsets": [0, *(at + 1 for at in _HYPHENS)]})
_BYTES = pa.binary(16)


def are_all(column: pa.ChunkedArray) -> bool:
    """Whether each value is a UUID, spelled as `to_text` spells it."""
    lengths = schema.lengths(column)
    count = len(column) - column.null_count
    if np.count_nonzero(lengths == _TEXT.itemsize) != count or np.count_nonzero(lengths) != count:
        return False
    text = np.concatenate([schema.text_bytes(chunk) for chunk in column.chunks])
    try:
        _packed(text)
    except binascii.Error:
        return False
    # Of these characters, only capitals lack this bit.
    lower = np.bitwise_and.reduce(text) & 0x20
    return bool(lower and (text.reshape(-1, _TEXT.itemsize)[:, _HYPHENS] == ord("-")).all())


def from_text(column: pa.Array) -> pa.Array:
    data = _packed(schema.text_bytes(column))
    values = pa.Array.from_buffers(_BYTES, len(column) - column.null_count, [None, pa.py_buffer(data)])
    return _spread(values, column).view(pa.uuid())


def to_text(column: pa.Array) -> pa.Array:
    values = column.view(_BYTES).drop_null()
    data = memoryview(values.buffers()[1] or b"")[values.offset * 16 :][: len(values) * 16]
    text = np.full(len(values) * _TEXT.itemsize, ord("-"), np.uint8)
    text.view(_TEXT)[:] = np.frombuffer(binascii.hexlify(data), _DIGITS)
    bounds = np.arange(len(values) + 1, dtype=np.int32) * _TEXT.itemsize
    return _spread(pa.StringArray.from_buffers(len(values), pa.py_buffer(bounds), pa.py_buffer(text)), column)


def _packed(text: NDArray[np.uint8]) -> bytes:
    return binascii.unhexlify(text.view(_TEXT).astype(_DIGITS).view(np.uint8).data)


def _spread(values: pa.Array, like: pa.Array) -> pa.Array:
    """With nulls where `like` has them."""
    if not like.null_count:
        return values
    valid = schema.valid(like)
    return values.take(pa.array(valid.cumsum() - 1, mask=~valid))
