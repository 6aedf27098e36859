"""Lines as readers get them: NDJSON, server-sent events or dicts.

A line's text is joined from its columns in Arrow, which is twice as fast as encoding an object for each.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logs import cursors, schema

_encoder, _decoder = msgspec.json.Encoder(), msgspec.json.Decoder()
_NULL_AS_NOTHING = pc.JoinOptions("replace", "")
_text = cache(pa.scalar)


@dataclass(frozen=True)
class Chunk:
    """Lines in reading order."""

    lines: pa.Table
    # What their cursors start with.
    prefix: str
    # In a search across logs: the fields that say where each log's lines are from.
    labels: Mapping[int, dict[str, str]] | None = None

    def ndjson(self) -> bytes:
        return _joined(*self._objects(self._cursors()), "\n")

    def events(self) -> bytes:
        ids = self._cursors()
        return _joined("id: ", *ids, "\ndata: ", *self._objects(ids), "\n\n")

    def dicts(self) -> list[dict[str, Any]]:
        return _decoder.decode_lines(self.ndjson())

    def _cursors(self) -> list[Any]:
        names = ("ts", "log", "seq") if self.prefix == cursors.SEARCH_PREFIX else ("ts", "seq")
        parts: list[Any] = [self.prefix]
        for name in names:
            parts += ["_", schema.whole(self.lines[name]).view(pa.int64()).cast(pa.string())]
        return parts

    def _objects(self, ids: list[Any]) -> list[Any]:
        """Each member but the last brings the comma after it."""
        # Arrow writes `2026-01-31 12:00:00.000000000`, always 29 bytes.
        stamps = schema.whole(self.lines["ts"]).view(pa.timestamp("ns")).cast(pa.string())
        parts = ['{"ts":"', pc.binary_replace_slice(stamps, 10, 11, "T"), 'Z",']
        for name in schema.LINE.names[1:]:
            if not schema.is_empty(self.lines[name]):
                parts += _member(name, schema.whole(self.lines[name]))
        if self.labels:
            logs, places = np.unique(schema.integers(self.lines["log"]), return_inverse=True)
            members = [_encoder.encode(self.labels[log])[1:-1] + b"," for log in logs.tolist()]
            parts.append(pa.array(members, pa.string()).take(places))
        return [*parts, '"cursor":"', *ids, '"}']


def _member(name: str, column: pa.Array) -> list[Any]:
    start, end = f'"{name}":', ","
    if name == "details":
        start, column = "", pc.utf8_slice_codeunits(column, 1, -1)
    elif column.type != pa.string():
        column = column.cast(pa.string())
    elif name != "attributes":
        text = schema.text_bytes(column)
        if len(text) and (text.min() < ord(" ") or (text == ord('"')).any() or (text == ord("\\")).any()):
            keys = pc.if_else(column.is_valid(), _text(start), _text(""))
            return [keys, _encoded(column)]
        start, end = f'{start}"', '",'
    if not column.null_count:
        return [start, column, end]
    # With the column as the separator, a null in it gives a null.
    return [pc.binary_join_element_wise(_text(start), _text(end), column)]


def _encoded(column: pa.Array) -> pa.Array:
    """Each string as JSON and a comma, and each null as nothing."""
    text = bytearray(_encoder.encode_lines(column.drop_null().to_numpy(zero_copy_only=False).tolist()))
    view = np.frombuffer(text, np.uint8)
    breaks = np.flatnonzero(view == ord("\n"))
    view[breaks] = ord(",")
    before = np.append(0, np.cumsum(schema.flags(column.is_valid())))
    bounds = np.append(0, breaks + 1).astype(np.int32)[before]
    return pa.StringArray.from_buffers(len(column), pa.py_buffer(bounds), pa.py_buffer(text))


def _joined(*parts: Any) -> bytes:
    """A part is a column or a string. Each costs time for every line, so adjacent strings are made one."""
    fewer = []
    for fixed, run in groupby(parts, lambda part: isinstance(part, str)):
        alike = list(run)
        fewer += [pa.scalar("".join(alike), pa.string())] if fixed else alike
    lines = pc.binary_join_element_wise(*fewer, _text(""), options=_NULL_AS_NOTHING)
    return schema.text_bytes(lines).tobytes()
