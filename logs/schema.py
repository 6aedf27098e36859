"""The columns of a line, and the few ways in which NumPy looks into them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

KINDS = ("output", "request", "platform")
STREAMS = ("stdout", "stderr")
TIME = pa.timestamp("ns", "UTC")

# Stored batches have exactly these columns in this order, so a change needs a new `batches.FORMAT`.
LINE = pa.schema(
    {
        "ts": TIME,
        "kind": pa.string(),
        "instance": pa.string(),
        "version": pa.string(),
        "stream": pa.string(),
        "message": pa.string(),
        "method": pa.string(),
        "path": pa.string(),
        "status": pa.int16(),
        "duration_ms": pa.float64(),
        "bytes": pa.int64(),
        "request_id": pa.string(),
        "event": pa.string(),
        "trace_id": pa.string(),
        "span_id": pa.string(),
        "truncated": pa.bool_(),
        # JSON objects. The members of `details`, such as `wake`, are read as fields of the line itself.
        "attributes": pa.string(),
        "details": pa.string(),
    }
)
STORED = LINE.append(pa.field("seq", pa.int64())).append(pa.field("received", TIME))
# The other strings are names and ids, which are short.
FREE_TEXT = ("message", "path", "attributes", "details")
# The attribute that ties a line to a session.
SESSION = "sandscope.session"
# What `contains` looks in.
TEXT_COLUMNS = ("message", "path", "event")


def whole(column: Any) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def integers(column: Any) -> NDArray[np.int64]:
    """The values of a 64-bit column that has no nulls."""
    array = whole(column)
    if not len(array):
        return np.empty(0, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array), array.offset * 8)


def as_times(values: NDArray[np.int64], kind: pa.DataType = TIME) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def flags(column: Any) -> NDArray[np.bool_]:
    """Null counts as false."""
    if isinstance(column, np.ndarray):
        return column
    array = whole(column)
    if not len(array):
        return np.empty(0, bool)
    return _bits(array, 1) & valid(array) if array.null_count else _bits(array, 1)


def valid(column: pa.Array) -> NDArray[np.bool_]:
    """Which rows have a value, of a column that has nulls."""
    return _bits(column, 0)


def _bits(column: pa.Array, buffer: int) -> NDArray[np.bool_]:
    skipped, start = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=start + len(column), bitorder="little")[start:].view(bool)


def numbers(column: pa.Array, rows: NDArray[np.intp], kind: str, unknown: float) -> NDArray[Any]:
    """Some rows of a column of numbers, whose type in NumPy is `kind`."""
    if is_empty(column):
        return np.full(len(rows), unknown, kind)
    values = np.frombuffer(column.buffers()[1], kind, column.offset + len(column))[column.offset :][rows]
    return np.where(valid(column)[rows], values, unknown) if column.null_count else values


def offsets(column: Any) -> NDArray[np.int32]:
    array = whole(column)
    if not len(array):
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def lengths(column: Any) -> NDArray[np.int32]:
    """Of strings, in bytes."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks > 1:
        return np.concatenate([lengths(chunk) for chunk in column.chunks])
    bounds = offsets(column)
    return bounds[1:] - bounds[:-1]


def text_bytes(column: Any) -> NDArray[np.uint8]:
    """All of a column's strings, end to end."""
    array = whole(column)
    bounds = offsets(array)
    if bounds[0] == bounds[-1]:
        return np.empty(0, np.uint8)
    return np.frombuffer(array.buffers()[2], np.uint8)[bounds[0] : bounds[-1]]


def find_all(finder: Any, column: Any) -> NDArray[np.intp]:
    """Runs an Aho-Corasick finder over all of a column's text. Gives each match's first and last row."""
    matches = finder.find_matches_as_indexes(text_bytes(column))
    if not matches:
        return np.empty((2, 0), np.intp)
    bounds = offsets(column)
    places = np.array(matches)[:, 1:] + (bounds[0], bounds[0] - 1)
    return np.searchsorted(bounds, places.T, "right") - 1


def is_empty(column: Any) -> bool:
    return column.null_count == len(column)


def line_sizes(lines: Any) -> NDArray[np.int64]:
    """About how much memory each line takes."""
    sizes = np.full(lines.num_rows, 100, np.int64)
    for column in lines.columns:
        if column.type == pa.string() and not is_empty(column):
            sizes += lengths(column)
    return sizes


def split_points(sizes: NDArray[np.int64], *, max_lines: int, max_bytes: int) -> list[int]:
    """The bounds of about equal runs, each within the limits but for its last line."""
    weight = np.cumsum(np.maximum(sizes, max_bytes // max_lines))
    runs = -(-int(weight[-1]) // max_bytes)
    inner = np.searchsorted(weight, np.arange(1, runs) * (int(weight[-1]) // runs)) + 1
    return sorted({0, *inner.tolist(), len(sizes)})


def with_column(lines: Any, name: str, values: Any) -> Any:
    return lines.set_column(lines.schema.get_field_index(name), name, values)


def with_values(lines: Any, name: str, changes: dict[int, Any]) -> Any:
    """Changes a few rows of one column."""
    if not changes:
        return lines
    column = whole(lines[name])
    source = np.arange(len(column))
    source[list(changes)] = np.arange(len(changes)) + len(column)
    both = pa.concat_arrays([column, pa.array(changes.values(), column.type)])
    return with_column(lines, name, both.take(source))
