"""What Core, edges and machines tell each other. Core uses it too."""

from enum import IntEnum
from typing import Any
from uuid import UUID

from msgspec import Struct

from telemetry.traces.records import SpanRecord

EDGE_PATH = "/core/v1/gateway/edge"
# Calls to Core, and the one from it.
GET_TABLE, STORE_SPANS, STORE_PEAKS = "gateway.table", "gateway.spans", "gateway.peaks"
TABLE_CHANGED = "gateway.changed"
# In `Node.status`, while the node runs the machine role.
STATUS_KEY = "gateway"

# Of the table as it is kept on disk.
FORMAT = 1


class Offer(IntEnum):
    """What a machine can do for an app. An edge tries the lowest first."""

    RUNNING = 0
    WAKE = 1
    MAKE = 2
    # Its instances are down, so it takes a request only if the table is out of date.
    DOWN = 3
    # It takes no requests, only the lines and spans of those that no machine answered.
    RECORD = 4


class Hop(Struct, frozen=True):
    """A machine, as an edge sees it."""

    name: str
    address: str
    # Proves to that machine that the sender is an edge which may serve this app.
    token: str
    offer: Offer


class Target(Struct, frozen=True, kw_only=True):
    """An instance, as its machine sees it."""

    name: str
    address: str
    state: str
    version: str = ""
    managed: bool = False
    container_id: str = ""


class Template(Struct, frozen=True):
    image: str
    port: int
    command: list[str] | str | None = None
    env: dict[str, str] | None = None


class Lifecycle(Struct, frozen=True):
    idle_seconds: float | None = None
    template: Template | None = None


class Route(Struct, kw_only=True, omit_defaults=True):
    app_id: str
    app: str
    project_id: str
    project: str
    hosts: list[str]
    sample_rate: float
    trust_incoming: bool
    # For an edge.
    machines: list[Hop] = []
    # For a machine: the token of each edge that may serve the app.
    tokens: list[str] = []
    instances: list[Target] = []
    lifecycle: Lifecycle | None = None
    # No other machine has an instance that is running or can be woken.
    may_make: bool = False


class Table(Struct):
    format: int
    digest: str
    routes: list[Route]


class TableWanted(Struct):
    """The answer is a `Table`, or nothing if the digest is still right."""

    digest: str = ""
    # Where edges reach the machine that asks.
    address: str = ""


class SpanBatch(Struct):
    project_id: UUID
    spans: list[SpanRecord]
    dropped: int


class Peak(Struct):
    app_id: UUID
    # Unix seconds.
    minute: int
    in_flight: int


class Handoff(Struct):
    """From an edge to a machine, about one app."""

    spans: list[SpanRecord] = []
    dropped: int = 0
    lines: list[dict[str, Any]] = []
