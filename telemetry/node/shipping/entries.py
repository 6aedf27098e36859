"""What a node spools, which is also what it sends to Core."""

from datetime import UTC, datetime
from uuid import UUID

import msgspec

# A source is one of these prefixes, then a container's or an app's id.
CONTAINER = "docker:"
APP = "app:"

# A node's calls: a Shipment; nothing, for its sources' positions; its clock, for the apps with output off.
SHIP = "logs.ship"
RECALL = "logs.recall"
SETTINGS = "logs.settings"
# Core's call: ask for the settings again.
REFRESH = "logs.refresh"

# The position of a source that will never be read again.
FORGET = b""

GAP_MESSAGES = {
    "buffer_full": "The machine's buffer filled up before these lines could be sent.",
    "rotated": "Docker rotated its log files away before they could be read.",
    "container_removed": "The container was removed before the end of its log could be read.",
    "earlier_lines": "The container had more earlier lines than the 10,000 that were taken.",
    "node_removed": "The machine was removed. Lines that it had not sent are lost.",
    "node_offline": "The machine went away. Lines that it had not sent are lost unless it returns.",
}


class Entry(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Some lines of one source, a gap in them, or news of the source itself."""

    source: str
    # The spool sets it. It only ever grows.
    offset: int = 0
    # NDJSON.
    lines: bytes = b""
    # A key of GAP_MESSAGES, when the lines are lost.
    gap: str = ""
    # How many lines are here or are lost. Null when unknown.
    count: int | None = 0
    # Their span, in Unix nanoseconds.
    since: int = 0
    until: int = 0
    # Where the source's reader resumes once this entry is safe. Only that reader knows its format.
    position: bytes | None = None
    # Why the source cannot be read. Empty once it can again.
    problem: str | None = None


class Shipment(msgspec.Struct):
    spool: UUID
    entries: list[Entry]


def to_nanoseconds(stamp: bytes) -> int:
    """Of an RFC 3339 time with nine decimals, as Docker writes them."""
    whole = datetime.fromisoformat((stamp[:19] + stamp[29:]).decode())
    return int(whole.timestamp()) * 10**9 + int(stamp[20:29])


def to_stamp(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"
