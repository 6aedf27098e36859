"""Where a reader stands. A cursor names no block, so compaction and deletion never spoil one."""

import re
from dataclasses import dataclass

from core.errors import Invalid
from logs import times

# Lines are read in the order of (time, log, sequence number).
Position = tuple[int, int, int]
_NUMBER = r"_(\d{1,19})"


@dataclass(frozen=True)
class Cursor:
    """The reader has had all lines up to `floor`, and of those up to `ceiling`, all up to `position`."""

    log: int
    floor: int
    ceiling: int
    position: Position | None = None

    @property
    def prefix(self) -> str:
        """A line's cursor is this, its time and its sequence number, joined by underscores."""
        return f"c1_{self.log}_{self.floor}_{self.ceiling}"

    def __str__(self) -> str:
        return f"{self.prefix}_{self.position[0]}_{self.position[2]}" if self.position else self.prefix


# The cursor of a search across logs is this and a position.
SEARCH_PREFIX = "s1"


def _numbers(pattern: str, text: str, param: str) -> list[int]:
    match = re.fullmatch(pattern, text.strip(), re.ASCII)
    numbers = [int(group) for group in match.groups() if group] if match else []
    if not numbers or max(numbers) > times.LATEST:
        raise Invalid(f"`{param}` is not a cursor of this route. Pass one back unchanged.", param=param)
    return numbers


def parse_cursor(text: str, log: int, head: int, param: str = "cursor") -> Cursor:
    owner, floor, ceiling, *place = _numbers(f"c1{_NUMBER * 3}(?:{_NUMBER * 2})?", text, param)
    if owner != log:
        raise Invalid(f"`{param}` belongs to another log.", param=param)
    if ceiling > head:
        raise Invalid(f"`{param}` is beyond the end of this log. Was a backup restored?", param=param)
    if floor > ceiling or (place and not floor < place[1] <= ceiling):
        raise Invalid(f"`{param}` has been altered. Pass one back unchanged.", param=param)
    return Cursor(log, floor, ceiling, (place[0], log, place[1]) if place else None)


def parse_search_cursor(text: str, param: str = "cursor") -> Position:
    ts, log, seq = _numbers(SEARCH_PREFIX + _NUMBER * 3, text, param)
    return ts, log, seq


def parse_position(text: str, log: int, head: int, param: str) -> Position:
    """The place of one line of a log, from the cursor that a read or a search gave it."""
    if text.startswith(SEARCH_PREFIX) and (found := parse_search_cursor(text, param))[1] == log:
        return found
    position = parse_cursor(text, log, head, param).position
    if position is None:
        raise Invalid(f"`{param}` must be the cursor of a line.", param=param)
    return position
