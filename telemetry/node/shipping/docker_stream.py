"""Turns the bytes of Docker's logs and attach endpoints into whole lines.

Docker stores a line over 16 KiB as several messages with one timestamp, and repeats that timestamp in
front of each. With a terminal the messages come as they are; without one, each has an 8-byte header.
"""

import re
import struct
from collections.abc import Iterator

from telemetry.node.shipping.entries import to_nanoseconds

# Above any plan's longest line, so it is Core that cuts and marks a line, at a character boundary.
MAX_LINE_BYTES = 2**20
STREAMS = {1: "stdout", 2: "stderr"}
_HEADER = struct.Struct(">BxxxI")
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(?:Z|[+-]\d\d:\d\d)) ")

# Its stream, timestamp and text.
Line = tuple[str, bytes, bytes]


class BrokenLog(Exception):
    """Docker sent its own complaint in place of the container's output."""


def is_framed(opening: bytes) -> bool:
    """A header starts with its stream's number, where a terminal's log has a digit."""
    return opening[0] <= 3 and not any(opening[1:4])


class Frames:
    """Separates stdout from stderr."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        data, at = self._rest + data, 0
        while at + 8 <= len(data):
            kind, length = _HEADER.unpack_from(data, at)
            if (end := at + 8 + length) > len(data):
                break
            if kind not in STREAMS:
                raise BrokenLog
            yield STREAMS[kind], data[at + 8 : end]
            at = end
        self._rest = data[at:]


class PipeLines:
    """The log of a container without a terminal."""

    def __init__(self) -> None:
        self._frames = Frames()
        self._partial: dict[str, Line] = {}
        self.messages = 0

    @property
    def unfinished(self) -> list[bytes]:
        """The timestamps of lines that have begun, and that a later line may overtake."""
        return [stamp for _, stamp, _ in self._partial.values()]

    def feed(self, data: bytes) -> list[Line]:
        lines, partial = [], self._partial
        for stream, message in self._frames.feed(data):
            self.messages += 1
            stamp, _, text = message.partition(b" ")
            if partial and (begun := partial.pop(stream, None)):
                if begun[1] == stamp:
                    text = begun[2][:MAX_LINE_BYTES] + text
                else:
                    lines.append(begun)
            if text.endswith(b"\n"):
                lines.append((stream, stamp, text.rstrip(b"\r\n")))
            else:
                partial[stream] = (stream, stamp, text)
        return lines

    def finish(self) -> list[Line]:
        lines, self._partial = list(self._partial.values()), {}
        return lines


class TerminalLines:
    """The log of a container started with `-t`. `started` is when its latest run began."""

    unfinished: list[bytes] = []

    def __init__(self, started: int) -> None:
        self._started = started
        self._in_latest_run = False
        self._rest = b""
        self.messages = 0

    def feed(self, data: bytes) -> list[Line]:
        *whole, rest = (self._rest + data).split(b"\n")
        self._rest = rest[: 2 * MAX_LINE_BYTES]
        return [line for raw in whole for line in self._parse(raw)]

    def finish(self) -> list[Line]:
        rest, self._rest = self._rest, b""
        return list(self._parse(rest)) if rest else []

    def _parse(self, raw: bytes) -> Iterator[Line]:
        if not (head := _STAMP.match(raw)):
            raise BrokenLog
        following = self._next_run(raw, head)
        pieces = raw[head.end() : following].split(head[0])
        self.messages += len(pieces)
        yield "stdout", head[1], b"".join(pieces).rstrip(b"\r")
        if following:
            yield from self._parse(raw[following:])

    def _next_run(self, raw: bytes, head: re.Match[bytes]) -> int | None:
        """A run that ends without a newline, as at a prompt, has the next run's first line glued to it."""
        self._in_latest_run = self._in_latest_run or to_nanoseconds(head[1]) >= self._started
        if self._in_latest_run:
            return None
        started = self._started
        inner = _STAMP.finditer(raw, head.end())
        return next((found.start() for found in inner if _is_from(found[1], started)), None)


def _is_from(stamp: bytes, start: int) -> bool:
    try:
        return to_nanoseconds(stamp) >= start
    except ValueError:
        return False
