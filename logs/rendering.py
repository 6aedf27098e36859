"""Lines as readers get them: dicts, NDJSON or server-sent events."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logs import cursors, schema

_NAMES = [name for name in schema.LINE.names if name != "details"]
_Line: Any = msgspec.defstruct(
    "Line", [(name, Any, None) for name in (*_NAMES, "cursor")], omit_defaults=True, gc=False
)
_encoder = msgspec.json.Encoder()
_SEPARATOR = pa.scalar("_")


@dataclass(frozen=True)
class Chunk:
    """Lines in reading order."""

    lines: pa.Table
    # What their cursors start with.
    prefix: str
    # In a search across logs: the fields that say where each log's lines are from.
    labels: Mapping[int, dict[str, str]] | None = None

    def cursors(self) -> pa.Array:
        names = ("ts", "log", "seq") if self.prefix == cursors.SEARCH_PREFIX else ("ts", "seq")
        numbers = [pa.array(schema.integers(self.lines[name])).cast(pa.string()) for name in names]
        return pc.binary_join_element_wise(pa.scalar(self.prefix), *numbers, _SEPARATOR)

    def ndjson(self) -> bytes:
        return _encoder.encode_lines(self._objects())

    def events(self) -> bytes:
        pairs = zip(self.cursors().cast(pa.binary()).to_pylist(), self.ndjson().splitlines(), strict=True)
        return b"".join([b"id: %b\ndata: %b\n\n" % pair for pair in pairs])

    def dicts(self) -> list[dict[str, Any]]:
        return msgspec.json.decode(_encoder.encode(self._objects()))

    def _objects(self) -> list[Any]:
        columns = [_values(name, schema.whole(self.lines[name])) for name in _NAMES]
        objects = list(map(_Line, *columns, self.cursors().to_numpy(zero_copy_only=False).tolist()))
        added: dict[int, dict[str, Any]] = {}
        if self.labels:
            added = dict(enumerate(map(self.labels.__getitem__, schema.integers(self.lines["log"]).tolist())))
        if not schema.is_empty(details := self.lines["details"]):
            rows = np.flatnonzero(schema.flags(details.is_valid())).tolist()
            for row, text in zip(rows, details.drop_null().to_pylist(), strict=True):
                added[row] = msgspec.json.decode(text) | added.get(row, {})
        for row, fields in added.items():
            present = msgspec.structs.asdict(objects[row]).items()
            objects[row] = {name: value for name, value in present if value is not None} | fields
        return objects


def _values(name: str, column: pa.Array) -> Any:
    if schema.is_empty(column):
        return repeat(None)
    if name == "ts":
        # Arrow writes `2026-01-31 12:00:00.000000000`.
        text = column.view(pa.timestamp("ns")).cast(pa.string())
        column = pc.binary_replace_slice(pc.binary_replace_slice(text, 10, 11, "T"), 29, 29, "Z")
    if column.type != pa.string():
        return column.to_pylist()
    values = column.to_numpy(zero_copy_only=False).tolist()
    return [text and msgspec.Raw(text) for text in values] if name == "attributes" else values
