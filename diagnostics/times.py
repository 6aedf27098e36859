import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

# Stored times lie between these midnights, so no rounding or time zone can overflow.
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)


def iso(moment: datetime) -> str:
    """As JavaScript's `toISOString` writes it."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_ns(nanoseconds: int) -> datetime | None:
    moment = EARLIEST + timedelta(microseconds=nanoseconds // 1000)
    return moment if EARLIEST < moment < LATEST else None


def parse_time(text: str, zone: tzinfo = UTC) -> datetime | None:
    """An ISO 8601 date or time, in `zone` unless it has an offset. It is kept within the stored range."""
    # An unescaped `+` in a query string arrives as a space.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip().upper())
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return max(EARLIEST, min(moment.replace(tzinfo=moment.tzinfo or zone), LATEST)).astimezone(UTC)


def find_zone(name: str) -> ZoneInfo | None:
    key = _zone_keys().get(name.strip().lower().replace(" ", "+"))
    return ZoneInfo(key) if key else None


@cache
def _zone_keys() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones() - {"localtime"}}
