"""The types of what the project routes take and give. All are plain dictionaries, as on the wire."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, Required, TypedDict

from glac.transport import Time

Kind = Literal["output", "request", "platform"]
Signal = Literal["logs", "metrics", "traces"]
Subcategory = Literal["dns", "tls", "tcp_reset", "refused", "unreachable", "timeout", "stream_interrupted"]


Wake = TypedDict("Wake", {"from": str, "ms": float})


class LogLine(TypedDict, total=False):
    """One that is read always has `ts`, `kind` and `cursor`."""

    ts: str
    kind: Kind
    instance: str
    version: str
    message: str
    stream: Literal["stdout", "stderr"]
    method: str
    path: str
    status: int
    duration_ms: float
    bytes: int
    request_id: str
    wake: Wake
    event: str
    since: str
    until: str
    lines: int | None
    reason: str
    trace_id: str
    span_id: str
    attributes: dict[str, Any]
    truncated: bool
    app: str
    cursor: str


class LogQuery(TypedDict, total=False):
    since: Time | None
    until: Time | None
    cursor: str | None
    # The last matches, oldest first.
    tail: int | None
    # Without it, every match is read.
    limit: int | None
    kind: Kind | Sequence[Kind] | None
    instance: str | None
    version: str | None
    # Such as 500, "5xx" or ">=400".
    status: int | str | None
    method: str | None
    path: str | None
    request_id: str | None
    trace_id: str | None
    event: str | None
    stream: Literal["stdout", "stderr"] | None
    contains: str | None
    icontains: str | None
    exclude: str | None


class BadLine(TypedDict):
    line: int
    message: str


class Written(TypedDict):
    accepted: int
    dropped: int
    reasons: dict[str, int]
    errors: list[BadLine]


class Amount(TypedDict):
    lines: int
    bytes: int
    reasons: NotRequired[dict[str, Amount]]


class LogUsageDay(TypedDict):
    day: str
    printed: Amount
    kept: Amount
    not_kept: Amount
    dropped: Amount


class MetricsPoint(TypedDict):
    start: str
    requests: dict[str, int]
    p50_ms: float | None
    p99_ms: float | None
    instances_running: int
    instances_stopped: int
    in_flight: int
    wakes: int
    instances_made: int
    cpu_cores: float | None
    memory_bytes: int | None


class Metrics(TypedDict):
    by: Literal["minute", "hour"]
    points: list[MetricsPoint]


class AppInfo(TypedDict):
    id: str
    project_id: str
    name: str
    logs: dict[str, Any]
    traces: dict[str, Any]
    logs_state: list[dict[str, Any]]
    hosts: list[str]
    created_at: str


class _Routing(TypedDict, total=False):
    endpoint: str | None
    logs_endpoint: str | None
    metrics_endpoint: str | None
    traces_endpoint: str | None
    signals: Sequence[Signal]
    kinds: Sequence[Literal["output", "requests", "platform"]]
    apps: Literal["all"] | Sequence[str]
    protocol: Literal["http/protobuf", "http/json"]
    compression: Literal["gzip", "none"]
    temporality: Literal["cumulative", "delta"]


class DestinationSettings(_Routing, total=False):
    headers: dict[str, str]


class Destination(_Routing):
    id: str
    name: str
    header_names: list[str]
    status: dict[str, Any]
    created_at: str


class Handshake(TypedDict):
    service: Literal["desirecore-agent-service"]
    apiProtocolVersion: Literal["1"]
    instanceId: str


class NetworkHealth(TypedDict):
    status: Literal["online", "degraded", "offline", "unknown"]
    reason: str
    since: str
    seq: int
    scope: NotRequired[Literal["global", "provider"]]
    affectedProviders: NotRequired[list[str]]
    subcategory: NotRequired[str]


class ToolCall(TypedDict, total=False):
    id: Required[str]
    timestamp: Required[str]
    toolName: Required[str]
    status: Literal["success", "warning", "error"]
    durationMs: float


class RecentCall(ToolCall):
    agentId: str
    runId: str


class RecentCalls(TypedDict):
    calls: list[RecentCall]


class Usage(TypedDict, total=False):
    inputTokens: int
    outputTokens: int
    cacheReadTokens: int
    cacheWriteTokens: int
    costUsd: float | None


class Sums(Usage):
    queryCount: int


class UsageSummary(TypedDict):
    total: Sums
    byModel: list[dict[str, Any]]
    byDate: list[dict[str, Any]]
    byAgent: list[dict[str, Any]]


class ExactUsage(UsageSummary):
    timezone: str
    byUser: list[dict[str, Any]]
    bySession: list[dict[str, Any]]


class Receipt(TypedDict):
    id: str
    at: str
    provider: str
    model: str
    status: NotRequired[str]
    usage: NotRequired[Usage]
    toolCalls: NotRequired[list[ToolCall]]


class Run(TypedDict):
    id: str
    agentId: str
    startedAt: str
    sessionId: NotRequired[str]
    parentRunId: NotRequired[str]
    receipts: list[Receipt]


class InputConfig(TypedDict):
    version: Literal[1]
    agentId: str
    manual: bool
    configRevision: str
