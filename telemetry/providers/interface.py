"""What every provider gives: for each piece of compute, a measurement or the reason why there is none."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Protocol

import msgspec

from core.models.compute import Compute
from telemetry.node.protocol import MAX_SAFE_INTEGER, Count

# No real machine comes near these upper bounds. They keep sums and products finite and storable.
Limit = Annotated[int, msgspec.Meta(ge=1, le=MAX_SAFE_INTEGER)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Cores = Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Reason(StrEnum):
    NOT_OBSERVABLE = "runtime_mode_not_observable"
    PENDING = "allocation_pending"
    NOT_RUNNING = "runtime_not_running"
    NOT_CONFIGURED = "source_not_configured"
    TIMEOUT = "sample_timeout"
    UNAVAILABLE = "sample_unavailable"


class Inconsistency(StrEnum):
    """Something that must not be passed off as a missing sample."""

    IDENTITY = "Its stored identity is malformed."
    OWNERSHIP = "Its compute is labelled with another session."
    EVIDENCE = "Its provider sent invalid figures."


class Measurement(msgspec.Struct, kw_only=True, gc=False):
    """Times are by the provider's clock, which is `clock_offset_ns` ahead of Core's."""

    observed_ns: Nanoseconds
    started_ns: Nanoseconds
    clock_offset_ns: int = 0
    # A provider gives either a counter, or the share of its capacity that it measured itself.
    cpu_seconds: Amount | None = None
    cpu_ratio: Amount | None = None
    capacity_cores: Cores | None = None
    memory_bytes: Count | None = None
    memory_limit_bytes: Limit | None = None
    # The most since the sampler's previous read.
    peak_memory_bytes: Count | None = None
    cpu_periods: Count | None = None
    throttled_periods: Count | None = None
    throttled_seconds: Amount | None = None
    disk_bytes: Count | None = None
    disk_limit_bytes: Limit | None = None
    claimed_session: str = ""


Outcome = Measurement | Reason | Inconsistency


class Provider(Protocol):
    def __call__(self, computes: Sequence[Compute], *, seconds: float, sampling: bool) -> list[Outcome]:
        """Answers in order, within the time given. It must not create, wake or renew anything.

        It runs in a thread of its own, so it must not use the database. Each compute comes with its node.
        """


def measurement(**figures: object) -> Measurement | Inconsistency:
    """Checks what a provider sent."""
    try:
        return msgspec.convert(figures, Measurement)
    except msgspec.ValidationError:
        return Inconsistency.EVIDENCE
