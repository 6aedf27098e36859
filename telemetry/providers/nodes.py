"""Containers, processes and microVMs: their nodes read them, in one call for each node."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from core.models import Node
from core.models.compute import Compute
from telemetry.link import calls
from telemetry.node import protocol
from telemetry.providers.interface import Inconsistency, Outcome, Reason, measurement

PROVIDER_TYPES = ("docker", "process", "microsandbox")
# A node stops this long before Core does, so that what it has read still arrives.
REPLY_SECONDS = 0.2
# Measured skew includes a heartbeat's delay. Correcting for so little would only make start times jitter.
IGNORED_SKEW_SECONDS = 5


def read(computes: Sequence[Compute], *, seconds: float, sampling: bool) -> list[Outcome]:
    by_node: dict[Any, list[Compute]] = defaultdict(list)
    for compute in computes:
        by_node[compute.node].append(compute)
    online, now = [node for node in by_node if node.online], time.time()
    requests = []
    for node in online:
        targets = [
            protocol.Target(compute.provider_type, compute.native_id, now - compute.created_at.timestamp())
            for compute in by_node[node]
        ]
        requests.append((node, protocol.Read(targets, sampling, seconds - REPLY_SECONDS)))

    found: dict[UUID, Outcome] = {}
    answers = calls.ask_many(requests, "read", protocol.Results, timeout=seconds)
    for node, answer in zip(online, answers, strict=True):
        ids = [compute.id for compute in by_node[node]]
        if isinstance(answer, calls.TimedOut):
            found |= dict.fromkeys(ids, Reason.TIMEOUT)
        elif isinstance(answer, list) and len(answer) == len(ids):
            offset_ns = clock_offset(node) * 10**9
            found |= {id: _outcome(result, offset_ns) for id, result in zip(ids, answer, strict=True)}
    return [found.get(compute.id, Reason.UNAVAILABLE) for compute in computes]


def clock_offset(node: Node | None) -> int:
    """How many seconds to take from the node's times to get Core's."""
    skew = (node and node.clock_skew_seconds) or 0
    return round(skew) if abs(skew) > IGNORED_SKEW_SECONDS else 0


def _outcome(result: protocol.Result, offset_ns: int) -> Outcome:
    if isinstance(result, str):
        return Inconsistency.IDENTITY if result == "malformed_identity" else Reason(result)
    return measurement(
        observed_ns=result.observed_at_ns,
        started_ns=result.started_at_ns,
        clock_offset_ns=offset_ns,
        cpu_seconds=result.cpu_seconds,
        capacity_cores=result.capacity_cores,
        memory_bytes=result.memory_bytes,
        memory_limit_bytes=result.memory_limit_bytes,
        peak_memory_bytes=result.peak_memory_bytes,
        cpu_periods=result.cpu_periods,
        throttled_periods=result.throttled_periods,
        throttled_seconds=result.throttled_seconds,
        claimed_session=result.claimed_session,
    )
