from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
from msgspec import Meta

from glac.admin.checking import Cores, Count, Id, Name, Positive, Timestamp, exact, require

NodeRange = Literal["1h", "6h", "24h"]
RESOLUTIONS = {"1h": 60, "6h": 300, "24h": 900}
Share = Annotated[float, Meta(ge=0, le=1)]


class Rollout(TypedDict):
    state: Name
    ready_generation: Count | None


class Node(TypedDict):
    id: Id
    name: str
    provider: str
    core_url: str
    online: bool
    provider_ready: bool
    cpu_count: Count | None
    available_memory_bytes: Count | None
    available_disk_bytes: Count | None
    running: Count
    snapshots: Count
    max_active: Count
    max_retained: Count
    active: Count
    reserved: Count
    retained: Count
    cleanup_pending: Count
    created_at: Timestamp
    last_seen_at: Timestamp | None
    enrollment_id: str | None
    rollout: Rollout
    diagnostic: NotRequired[Name]


class NodeList(TypedDict):
    data: list[Node]


class Host(TypedDict):
    effective_cpu_cores: Cores | None
    cpu_utilization: Share | None
    total_memory_bytes: Count | None
    available_memory_bytes: Count | None
    available_disk_bytes: Count | None
    observed_at: Timestamp | None


class HostPoint(TypedDict):
    start: Timestamp
    cpu_utilization_max: Share | None
    memory_used_bytes_max: Count | None
    available_disk_bytes_min: Count | None


class HostHistory(TypedDict):
    resolution_seconds: Positive
    points: list[HostPoint]


class NodeDetail(Node):
    host: Host
    history: HostHistory


def check_node(node: Node) -> Node:
    require(not (node["provider_ready"] and "diagnostic" in node), "a ready provider has a diagnostic")
    state, generation = node["rollout"]["state"], node["rollout"]["ready_generation"]
    require(state != "ready" or generation is not None, "a ready node has no generation")
    require(node["online"] or state == "unknown", "an offline node has a rollout state")
    return node


def check_detail(answer: Any, node_id: str, range: str) -> NodeDetail:
    detail = exact(answer, NodeDetail)
    require(check_node(detail)["id"] == node_id, "it is another node's")
    width, points = RESOLUTIONS[range], detail["history"]["points"]
    require(detail["history"]["resolution_seconds"] == width, "its resolution does not fit the range")
    starts = [msgspec.convert(point["start"], datetime).timestamp() for point in points]
    require(
        all(later - earlier == width for earlier, later in pairwise(starts)), "its buckets are not in a row"
    )
    require(len(points) * width <= int(range[:-1]) * 3600, "it has too many buckets")
    return detail
