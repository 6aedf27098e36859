"""How far a container's log has been read.

Docker has no offsets, only times. Within one stream times do not fall, so a time and the number of lines
that bear it say exactly which lines have been seen.
"""

import msgspec

from telemetry.node.shipping.docker_stream import STREAMS, Line
from telemetry.node.shipping.entries import to_nanoseconds

Marks = dict[str, tuple[int, int]]


class Position(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True):
    marks: Marks = {}
    # Nothing unread is older than this.
    resume: int = 0
    # A line is about as old as `resume`. If Docker no longer has one that old, later ones may be gone too.
    anchored: bool = False
    # When the log was read to its end, if no line has come since.
    drained: int = 0
    # Its app's `output` is off, and what it prints meanwhile is never read.
    muted: bool = False

    @classmethod
    def at(cls, moment: int, *, anchored: bool = False) -> Position:
        """Before any line of this time."""
        return cls(marks=dict.fromkeys(STREAMS.values(), (moment, 0)), resume=moment, anchored=anchored)

    def after(self, lines: list[Line], unread: list[bytes]) -> Position:
        """`unread` has the timestamps of lines that are known to be still to come."""
        marks = dict(self.marks)
        for stream in STREAMS.values():
            stamps = (stamp for name, stamp, _ in reversed(lines) if name == stream)
            if last := next(stamps, None):
                count = 1 + next((n for n, stamp in enumerate(stamps) if stamp != last), -1)
                moment = to_nanoseconds(last)
                if not count:  # all of the stream's lines here bear one time
                    before, earlier = marks.get(stream, (0, 0))
                    count = sum(line[0] == stream for line in lines) + (earlier if before == moment else 0)
                marks[stream] = (moment, count)
        resume = min([max(moment for moment, _ in marks.values()), *map(to_nanoseconds, unread)])
        return Position(marks=marks, resume=resume, anchored=True)


class Overlap:
    """Drops, from the start of a new request, the lines that an earlier one gave."""

    def __init__(self, position: Position) -> None:
        self._marks = dict(position.marks)

    def trim(self, lines: list[Line]) -> list[Line]:
        marks = self._marks
        return [line for line in lines if line[0] not in marks or self._is_new(line)] if marks else lines

    def _is_new(self, line: Line) -> bool:
        stream, moment = line[0], to_nanoseconds(line[1])
        mark, count = self._marks[stream]
        if moment == mark and count:
            self._marks[stream] = (mark, count - 1)
            return False
        if moment >= mark:
            del self._marks[stream]
        return moment >= mark


decode = msgspec.msgpack.Decoder(Position).decode
encode = msgspec.msgpack.encode
