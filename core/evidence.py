"""What a provider said of some compute's life and end: the shape of `Allocation.evidence` and
`Instance.evidence`. Free of Django, so a node can use it."""

from typing import Any

import msgspec

VERSION = 1


class Kill(msgspec.Struct):
    """A signal that was sent through the provider. `docker stop` sends one or two."""

    signal: int | None
    at: float


class Evidence(msgspec.Struct, kw_only=True):
    """One run, from a start to its end. Times are Unix seconds by the machine's clock. Unknown is None."""

    version: int = VERSION
    started_at: float | None = None
    # None while it runs, and when it vanished while no node watched.
    finished_at: float | None = None
    exit_code: int | None = None
    # Docker's flag. It is also set when only a child was killed, so read it with the exit code.
    oom_killed: bool | None = None
    # The kernel ran out of memory for it this many times, the fatal one included.
    oom_events: int = 0
    oom_times: list[float] = []  # the last few
    kills: list[Kill] = []  # the last few
    # When `docker stop` or `docker restart` completed.
    stopped_at: float | None = None
    # Whether a node saw it end. If not, an empty `kills` and `stopped_at` prove nothing.
    end_witnessed: bool = False
    # The provider says that its own runtime failed.
    crashed: bool = False
    # It no longer exists.
    removed: bool = False
    restart_count: int | None = None
    memory_limit_bytes: int | None = None
    # The next five are filled in when it ends or runs out of memory. Until then, read its samples.
    peak_memory_bytes: int | None = None
    # It died for memory before its peak could be read, so the peak given is its limit.
    peak_inferred: bool = False
    cpu_periods: int | None = None
    throttled_periods: int | None = None
    throttled_seconds: float | None = None
    # The run before this one, if it was restarted.
    previous: Evidence | None = None


def load(stored: dict[str, Any]) -> Evidence:
    return msgspec.convert(stored, Evidence)


def dump(evidence: Evidence) -> dict[str, Any]:
    return msgspec.to_builtins(evidence)
