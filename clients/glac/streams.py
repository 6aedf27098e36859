"""Reading a log."""

import time
from collections.abc import Iterator
from typing import Self

import msgspec

from glac.errors import GlacError, invalid
from glac.shapes import LogLine, LogQuery
from glac.transport import Transport

# The most that the server takes as a `limit`.
MAX_LIMIT = 100_000
READ_BYTES = 2**20
MAX_RETRY_SECONDS = 5
_decode_lines = msgspec.json.Decoder().decode_lines


class LogStream:
    """An iterator of lines, as they arrive. It is connected from the start, so a follow misses nothing.

    A follow whose connection drops goes on from its cursor, and waits for as long as the server is away.
    """

    def __init__(self, transport: Transport, path: str, query: LogQuery, *, follow: bool = False) -> None:
        if unknown := sorted(query.keys() - LogQuery.__annotations__.keys()):
            raise TypeError(f"{unknown[0]!r} is not a log filter.")
        self._transport, self._path, self._query, self._follow = transport, path, query, follow
        self._left = query.get("limit")
        if self._left is not None and self._left < 1:
            raise invalid("limit", "at least 1")
        # Give it to a later read, to go on after the last line that this one gave.
        self.cursor = self._received = query.get("cursor")
        self._connect()
        self._lines = self._decoded()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> LogLine:
        return next(self._lines)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._left = 0
        self._response.close()

    def chunks(self) -> Iterator[bytes]:
        """The same lines as NDJSON, many at a time: the fast way to pass them on."""
        try:
            while self._left != 0:
                try:
                    yield from self._read()
                except GlacError:
                    if not self._follow:
                        raise
                if not self._follow or self._left == 0:
                    return
                self._reconnect()
        finally:
            self._response.close()

    def _decoded(self) -> Iterator[LogLine]:
        for chunk in self.chunks():
            for line in _decode_lines(chunk):
                self.cursor = line["cursor"]
                yield line

    def _connect(self) -> None:
        bounded = self._left is not None and self._left <= MAX_LIMIT
        query = {
            **self._query,
            "cursor": self._received,
            "tail": None if self._received else self._query.get("tail"),
            "limit": self._left if bounded else None,
            "follow": self._follow or None,
            "download": not (bounded or self._follow) or None,
        }
        self._response = self._transport.open("GET", self._path, query)
        if "ndjson" not in self._response.headers.get("Content-Type", ""):
            self._response.close()
            raise self._transport.stranger("its answer is not NDJSON")
        self._received = self._response.headers.get("Sandscope-Cursor", self._received)
        self.cursor = self.cursor or self._received

    def _reconnect(self) -> None:
        self._response.close()
        delay = 0.2
        while True:
            time.sleep(delay)
            try:
                return self._connect()
            except GlacError as error:
                if not error.passing:
                    raise
                delay = min(error.retry_after or delay * 2, MAX_RETRY_SECONDS)

    def _read(self) -> Iterator[bytes]:
        rest = b""
        while self._left != 0:
            with self._transport.reaching():
                data = self._response.read1(READ_BYTES)
            if not data:
                return
            # An idle follow is sent a space now and then.
            data = (rest + data).lstrip()
            end = data.rfind(b"\n") + 1
            chunk, rest = data[:end], data[end:]
            if not chunk:
                continue
            if self._left is not None:
                if chunk.count(b"\n") > self._left:
                    chunk = b"\n".join([*chunk.split(b"\n")[: self._left], b""])
                self._left -= chunk.count(b"\n")
            self._received = msgspec.json.decode(chunk[chunk.rfind(b"\n", 0, -1) + 1 :])["cursor"]
            yield chunk
