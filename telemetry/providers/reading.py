"""Reads any mix of compute, from all providers at the same time."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from uuid import UUID

from core.models import Node
from core.models.compute import Compute
from telemetry.providers import nodes
from telemetry.providers.interface import Inconsistency, Measurement, Outcome, Provider, Reason
lazy from telemetry.providers import e2b

READ_SECONDS = 2
BATCH_SECONDS = 5
# An older sample says nothing of the present: its provider is repeating itself.
STALE_NS = 30 * 10**9
# Clocks drift, but a sample from further ahead than this has a wrong time.
AHEAD_NS = 3600 * 10**9


class Answer(NamedTuple):
    outcome: Outcome
    resolved_ms: int


def now_ms() -> int:
    return time.time_ns() // 10**6


def e2b_configured() -> bool:
    return bool(os.environ.get("E2B_API_KEY"))


def read(computes: Sequence[Compute], *, seconds: float, sampling: bool) -> dict[UUID, Answer]:
    """The answer for each compute, by its id. A provider that is slow or broken costs only its own."""
    machines = Node.objects.defer("host", "status").in_bulk({each.node_id for each in computes} - {None})
    answers: dict[UUID, Answer] = {}
    groups: dict[Provider, list[Compute]] = defaultdict(list)
    for compute in computes:
        if compute.node_id:
            compute.node = machines[compute.node_id]
        if provider := _provider_of(compute):
            groups[provider].append(compute)
        else:
            answers[compute.id] = Answer(Reason.NOT_CONFIGURED, now_ms())

    def ask(provider: Provider) -> None:
        outcomes = provider(groups[provider], seconds=seconds, sampling=sampling)
        resolved_ms = now_ms()
        for compute, outcome in zip(groups[provider], outcomes, strict=True):
            answers[compute.id] = Answer(_if_current(outcome, resolved_ms), resolved_ms)

    with ThreadPoolExecutor() as threads:
        list((threads.map if len(groups) > 1 else map)(ask, groups))
    return answers


def age_ns(measurement: Measurement, resolved_ms: int) -> int:
    return resolved_ms * 10**6 - (measurement.observed_ns - measurement.clock_offset_ns)


def _if_current(outcome: Outcome, resolved_ms: int) -> Outcome:
    if not isinstance(outcome, Measurement):
        return outcome
    age = age_ns(outcome, resolved_ms)
    if age < -AHEAD_NS:
        return Inconsistency.EVIDENCE
    return Reason.UNAVAILABLE if age > STALE_NS else outcome


def _provider_of(compute: Compute) -> Provider | None:
    if compute.provider_type in nodes.PROVIDER_TYPES and compute.node_id:
        return nodes.read
    return e2b_provider() if compute.provider_type == "e2b" else None


def e2b_provider() -> Provider | None:
    """Its SDK takes a second and 40 MB to load, so that happens only where there is a key."""
    if not e2b_configured():
        return None
    return e2b.read
