"""The native id of a process. Free of Django, so a node can use it."""

import re

MAX_PID = 2**31 - 1


def parse(native_id: str) -> tuple[int, float | None] | None:
    """The pid, and the Unix time of its start if that is given. None if no process could have this id."""
    named = re.fullmatch(r"([1-9][0-9]{0,9})(?::([0-9]{1,12}(?:\.[0-9]{1,9})?))?", native_id.strip())
    if named is None or int(named[1]) > MAX_PID:
        return None
    return int(named[1]), float(named[2]) if named[2] else None
