"""Ships a file or a pipe to a log."""

import io
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

import msgspec

from glac import files, logs
from glac.shapes import Kind, Written

Format = Literal["auto", "text", "ndjson"]
# Bounds memory when the source is faster than the server.
QUEUED_READS = 16
_encode = msgspec.json.Encoder().encode


class _Fields(msgspec.Struct, gc=False):
    """A program's own JSON that the server would refuse is still a line of text."""

    ts: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\d[T ].+(Z|[+-]\d\d:?\d\d)$")] | None = None
    kind: Kind | None = None
    message: str | None = None
    stream: Literal["stdout", "stderr"] | None = None
    status: Annotated[int, msgspec.Meta(ge=0, le=999)] | None = None
    duration_ms: Annotated[float, msgspec.Meta(ge=0)] | None = None
    bytes: Annotated[int, msgspec.Meta(ge=0)] | None = None
    attributes: dict[str, Any] | None = None
    truncated: bool | None = None
    instance: str | None = None
    version: str | None = None
    method: str | None = None
    path: str | None = None
    request_id: str | None = None
    event: str | None = None
    trace_id: str | None = None
    span_id: str | None = None


_decode_fields = msgspec.json.Decoder(_Fields).decode


def push(
    log: logs.Log,
    source: io.BufferedIOBase,
    *,
    format: Format = "auto",
    fields: dict[str, str] | None = None,
    progress: Callable[[Written, int], None] = lambda written, read: None,
) -> Written:
    """`fields` go on each line of text. `progress` gets the totals so far, and the bytes read."""
    total, sent, read = Written(accepted=0, dropped=0, reasons={}, errors=[]), 0, 0
    for lines, size in _batches(source, format, fields or {}):
        # Blank lines go as they are: the server skips them, and its line numbers stay the file's.
        if any(lines):
            logs.add(total, log.write_ndjson(b"\n".join(lines)), first_line=sent + 1)
        sent, read = sent + len(lines), read + size
        progress(total, read)
    return total


def _batches(
    source: io.BufferedIOBase, format: Format, fields: dict[str, str]
) -> Iterator[tuple[list[bytes], int]]:
    """Each is all that was read while the one before was sent, so a slow pipe's lines go at once."""
    reads: queue.Queue[tuple[list[bytes], int] | Exception | None] = queue.Queue(QUEUED_READS)
    opening = _encode({**fields, "message": ""})[: -len('""}')]

    def encode(line: str) -> bytes:
        if not (bare := line.strip()):
            return b""
        if format == "ndjson" or (format == "auto" and bare[0] == "{" and _is_line(bare)):
            return bare.encode()
        return b"%b%b}" % (opening, _encode(line))

    def read() -> None:
        try:
            for lines, size in files.read_lines(source):
                reads.put((list(map(encode, lines)), size))
            reads.put(None)
        except Exception as error:
            reads.put(error)

    threading.Thread(target=read, daemon=True).start()
    batch: list[bytes] = []
    size = weight = 0
    while isinstance(item := reads.get(), tuple):
        batch += item[0]
        size, weight = size + item[1], weight + sum(map(len, item[0])) + 8 * len(item[0])
        if reads.empty() or weight >= logs.BATCH_BYTES:
            yield batch, size
            batch, size, weight = [], 0, 0
    yield batch, size
    if item is not None:
        raise item


def _is_line(text: str) -> bool:
    try:
        found = _decode_fields(text)
    except msgspec.DecodeError, RecursionError:
        return False
    return found.message is not None or found.kind is not None
