"""What a node and Core say to each other. Fields may be added: each side skips those it does not know."""

from typing import Annotated, Any, Literal

import msgspec

from core.sightings import Sighting

PATH = "/node/v1/link"
HEARTBEAT_SECONDS = 10
# The most that the ASGI server takes in one WebSocket message.
MAX_MESSAGE_BYTES = 16 * 2**20

# WebSocket close codes.
KEY_REFUSED = 4401
KEY_IN_USE = 4409
TRY_AGAIN = 4503

# The most that JSON carries exactly.
MAX_SAFE_INTEGER = 2**53 - 1
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_SAFE_INTEGER)]
Short = Annotated[str, msgspec.Meta(max_length=64)]


class Host(msgspec.Struct, kw_only=True):
    effective_cpu_cores: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    cpu_utilization: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    total_memory_bytes: Count | None = None
    available_memory_bytes: Count | None = None
    available_disk_bytes: Count | None = None
    cpu_count: Count | None = None
    total_disk_bytes: Count | None = None


class Heartbeat(msgspec.Struct, kw_only=True):
    """Method `heartbeat`, to Core."""

    sent_at: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    host: Host
    core_url: Annotated[str, msgspec.Meta(max_length=2000)] = ""
    machine_id: Short = ""
    provider: Annotated[str, msgspec.Meta(max_length=32)] = "docker"
    # Empty when the provider is ready.
    diagnostic: Short = ""
    status: dict[str, Any] = {}


class Report(msgspec.Struct, kw_only=True):
    """Method `discover`, to Core, which answers with a `Verdict` or None for each sighting."""

    provider_type: Literal["docker", "microsandbox"]
    sightings: list[Sighting]
    # When given, the native ids of all that exists. Anything else is gone.
    present: list[str] | None = None


class Target(msgspec.Struct, array_like=True):
    provider_type: str
    native_id: str
    # How long ago it was registered. A younger process has only reused its pid.
    age_seconds: float | None = None


class Read(msgspec.Struct):
    """Method `read`, to a node, which answers with `Results`, in the targets' order."""

    targets: list[Target]
    # The sampler's reads start a new span for `peak_memory_bytes`. Other reads change nothing.
    sampling: bool = False
    # A target that takes longer is a `sample_timeout`, and the others are still answered.
    budget_seconds: float = 1.8


class Reading(msgspec.Struct, kw_only=True):
    """Times are by the node's clock. Counters run from `started_at_ns`, which is steady for one run."""

    observed_at_ns: int
    started_at_ns: int
    cpu_seconds: float | None = None
    capacity_cores: float | None = None
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    # The most since the sampler's previous read.
    peak_memory_bytes: int | None = None
    cpu_periods: int | None = None
    throttled_periods: int | None = None
    throttled_seconds: float | None = None
    # The session that its own label names, in lower case, or empty.
    claimed_session: str = ""


# The last is a native id that its provider could never have, which is an error and no mere absence.
Reason = Literal[
    "runtime_not_running",
    "source_not_configured",
    "sample_timeout",
    "sample_unavailable",
    "malformed_identity",
]
Result = Reading | Reason
Results = list[Result]
