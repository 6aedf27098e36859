"""When a followed log can be believed.

A follower that falls a whole file behind a rotating log is moved on to the newest file, and Docker tells
only its own log. A fresh request is a consistent snapshot, in which the last line read is either still
there or not. So a follow is believed only for as long as it cannot have fallen that far behind.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

from docker.errors import DockerException
from docker.utils import parse_bytes

from telemetry.node.shipping.docker_stream import Line
from telemetry.node.shipping.entries import to_nanoseconds

# Docker queues 4,096 messages for a follower before it stops reading the file.
QUEUED_MESSAGES = 4000
# A file this small can fill while Docker's follower merely waits for a processor.
SMALL_FILE_BYTES = 2**20
# About as fast as Docker writes a log.
BYTES_PER_SECOND = 10 * 2**20
# What a line takes in a JSON log file, apart from its text.
MESSAGE_BYTES = 70
REMEMBERED_LINES = 500


@dataclass(frozen=True)
class Rotation:
    # A follow is believed for this many messages, plus `refill` for each second that they span.
    credit: float = math.inf
    refill: float = 0
    # How long to let lines gather before asking again.
    pause: float = 0
    # A log with this many bytes has filled all its files, and may have lost its beginning.
    full_bytes: float = math.inf

    @property
    def happens(self) -> bool:
        return self.credit != math.inf


def rotation_of(driver: str, options: Mapping[str, str]) -> Rotation:
    if driver in ("journald", "none"):
        return Rotation()
    size, files = options.get("max-size", ""), options.get("max-file", "1")
    if driver != "json-file":
        # The `local` driver's defaults. Docker reads any other driver from a cache of that kind.
        prefix = "" if driver == "local" else "cache-"
        size, files = options.get(f"{prefix}max-size", "20m"), options.get(f"{prefix}max-file", "5")
    try:
        file_bytes = parse_bytes(size.lower().replace("ib", "b"))
    except DockerException:
        return Rotation()
    if file_bytes <= 0:
        return Rotation()
    several = files.isdecimal() and int(files) > 1
    full_bytes = file_bytes * (int(files) - 1) if several and driver == "json-file" else math.inf
    if file_bytes >= SMALL_FILE_BYTES:
        return Rotation(QUEUED_MESSAGES, full_bytes=full_bytes)
    if several:
        return Rotation(0, pause=file_bytes / BYTES_PER_SECOND, full_bytes=full_bytes)
    # With one file, only a follow sees the end of it. It is doubted once half a file comes within 20 ms.
    half = file_bytes / MESSAGE_BYTES / 2
    return Rotation(half, refill=half / 0.02)


class Trust:
    """Judges the lines of one follow, which was asked for at `opened_at`."""

    def __init__(self, rotation: Rotation, opened_at: int, *, check_beginning: bool) -> None:
        self._rotation, self._opened_at = rotation, opened_at
        self._credit, self._counted, self._newest = rotation.credit, 0, opened_at
        self._room = rotation.full_bytes if check_beginning else math.inf
        self._first = 0
        self._echoes = _Echoes()

    def split(self, lines: list[Line], messages: int) -> tuple[list[Line], list[Line]]:
        """Those that are believed, and those to ask for again. `messages` is the follow's count so far."""
        rotation = self._rotation
        if not rotation.happens or not (lines := self._echoes.drop(lines)):
            return lines, []
        live = bisect_right(lines, self._opened_at, key=lambda line: to_nanoseconds(line[1]))
        if self._room != math.inf:
            self._first = self._first or to_nanoseconds(lines[0][1])
            self._room -= sum(len(text) + MESSAGE_BYTES for *_, text in lines[:live])
        if self._credit != math.inf:
            previous, self._newest = self._newest, to_nanoseconds(lines[-1][1])
            earned = rotation.refill * max(self._newest - previous, 0) / 1e9
            self._credit = min(self._credit + earned, rotation.credit) - (messages - self._counted)
            self._counted = messages
        return (lines[:live], lines[live:]) if self._credit < 0 else (lines, [])

    def give_in(self) -> None:
        """Believes the rest: the container is gone, so there is no asking again."""
        self._credit = math.inf

    def lost_beginning(self) -> int | None:
        """The time of the oldest line, once, if the log proves to have been full when it was first read."""
        if self._room > 0:
            return None
        self._room = math.inf
        return self._first


class _Echoes:
    """Drops lines that a follow gives twice, as Docker 20.10's does just after a rotation."""

    def __init__(self) -> None:
        self._recent: set[int] = set()
        self._older: set[int] = set()

    def drop(self, lines: list[Line]) -> list[Line]:
        if len(self._recent) > REMEMBERED_LINES:
            self._recent, self._older = set(), self._recent
        # The timestamp is to the nanosecond, so two lines that were really printed are never equal.
        recent, older, fresh = self._recent, self._older, []
        for line in lines:
            if (key := hash(line)) not in recent and key not in older:
                recent.add(key)
                fresh.append(line)
        return fresh
