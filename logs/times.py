"""Times as nanoseconds since 1970, which is finer than `datetime` can hold."""

import re
from datetime import UTC, datetime, timedelta

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
LATEST = 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[T ]((?!24)\d\d:\d\d)(?::([0-5]\d|60)(?:[.,](\d+))?)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)",
    re.ASCII | re.IGNORECASE,
)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def to_datetime(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)


def to_text(ns: int) -> str:
    return f"{to_datetime(ns):%Y-%m-%dT%H:%M:%S}.{ns % SECOND:09}Z"


def from_text(text: str) -> int:
    """Raises ValueError unless it is an RFC 3339 time. The result may not fit in 64 bits."""
    match = _RFC_3339.fullmatch(text.strip())
    if not match:
        raise ValueError("not an RFC 3339 time")
    day, minute, second, fraction, zone = match.groups("0")
    start = datetime.fromisoformat(f"{day}T{minute}{'Z' if zone.isalpha() else zone}")
    return from_datetime(start) + int(second) * SECOND + int(fraction[:9].ljust(9, "0"))
