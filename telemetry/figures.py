"""Turns an observation and the one before it into the figures that people read, for any provider."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.core.cache import cache
from redis import RedisError

from core.models import Instance, Session
from telemetry.models import Figures, InstanceFigures, SessionFigures
from telemetry.observations import Observation, observe
from telemetry.providers import reading
from telemetry.providers.interface import Inconsistency, Measurement, Reason

# Providers renew their figures every few seconds. One that repeats a sample older than this has stalled.
REPEAT_NS = 10 * 10**9
# How long a live reading serves as the baseline of the next.
LIVE_BASELINE_SECONDS = 30


@dataclass(slots=True)
class Step:
    """How one session or instance moved between two readings."""

    observation: Observation
    previous: Figures | None
    figures: Any
    # The interval since the previous reading, by the provider's clock. None where the baseline was reset.
    cpu_used_us: int | None = None
    cpu_elapsed_us: int | None = None
    # The most memory used since the previous reading.
    peak_memory_bytes: int | None = None

    @property
    def owner(self) -> Any:
        return self.observation.owner


def advance(previous: Figures | None, observation: Observation) -> Step:
    figures = _blank(observation)
    step = Step(observation, previous, figures)
    before = previous if previous and previous.compute_id == figures.compute_id else None
    if before:
        # The counter is left behind: a reading that gives no sample resets the CPU baseline.
        figures.generation_ns, figures.clock_ns = before.generation_ns, before.clock_ns
        _copy_throttling(before, figures)

    outcome = observation.outcome
    if isinstance(outcome, Measurement):
        before = before if before and before.generation_ns == outcome.started_ns else None
        repeated = before is not None and before.clock_ns == outcome.observed_ns
        if repeated and reading.age_ns(outcome, observation.resolved_ms) > REPEAT_NS:
            figures.status, figures.reason = Figures.Status.UNAVAILABLE, Reason.UNAVAILABLE
        else:
            figures.status, figures.started_at = Figures.Status.OBSERVED, _started_at(observation, outcome)
            _measure_cpu(step, before, outcome)
            _measure_memory(step, outcome)
            _copy_throttling(outcome, figures)
            figures.generation_ns, figures.clock_ns = outcome.started_ns, outcome.observed_ns
    elif isinstance(outcome, Inconsistency):
        figures.status, figures.reason = Figures.Status.INCONSISTENT, outcome
    else:
        unsupported = outcome is Reason.NOT_OBSERVABLE
        figures.status = Figures.Status.UNSUPPORTED if unsupported else Figures.Status.UNAVAILABLE
        figures.reason = outcome

    figures.peak_cpu_cores = highest(previous and previous.peak_cpu_cores, figures.cpu_cores)
    figures.peak_memory_bytes = highest(previous and previous.peak_memory_bytes, step.peak_memory_bytes)
    return step


def highest(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def stored(owners: Sequence[Session | Instance]) -> dict[UUID, Figures]:
    """The last sweep's figures, by the id of each session or instance that has some."""
    return {
        **SessionFigures.objects.in_bulk([owner.id for owner in owners if isinstance(owner, Session)]),
        **InstanceFigures.objects.in_bulk([owner.id for owner in owners if isinstance(owner, Instance)]),
    }


def live(owners: Sequence[Session | Instance]) -> list[Figures]:
    """Unsaved figures as of now, in order. CPU covers the time since the last sweep or live reading."""
    observations = observe(owners, reading.READ_SECONDS)
    swept, keys = stored(owners), [f"figures:{owner.id}" for owner in owners]
    recent: dict[str, Figures] = {}
    with suppress(RedisError):
        recent = cache.get_many(keys)
    found, baselines = [], {}
    for key, observation in zip(keys, observations, strict=True):
        known = [each for each in (swept.get(observation.owner.id), recent.get(key)) if each]
        known.sort(key=lambda each: each.sampled_at)
        # Over less than a second, the scheduler's slices would show as spikes.
        usable = [each for each in known if each.sampled_at.timestamp() <= observation.resolved_ms / 1000 - 1]
        figures = advance(usable[-1] if usable else None, observation).figures
        if figures.cpu_cores is None and known and not usable and figures.status == Figures.Status.OBSERVED:
            figures.cpu_cores, figures.cpu_ratio = known[-1].cpu_cores, known[-1].cpu_ratio
        for each in known:
            figures.peak_memory_bytes = highest(figures.peak_memory_bytes, each.peak_memory_bytes)
        found.append(figures)
        if usable == known:
            baselines[key] = figures
    with suppress(RedisError):
        cache.set_many(baselines, LIVE_BASELINE_SECONDS)
    return found


def _blank(observation: Observation) -> Figures:
    owner, compute = observation.owner, observation.compute
    figures: Figures
    if isinstance(owner, Instance):
        figures = InstanceFigures(instance_id=owner.id)
    else:
        figures = SessionFigures(
            session_id=owner.id,
            lifecycle_state=observation.lifecycle_state or "",
            input_tokens=owner.input_tokens,
            output_tokens=owner.output_tokens,
        )
    figures.sampled_at = datetime.fromtimestamp(observation.resolved_ms / 1000, UTC)
    if compute:
        figures.compute_id, figures.provider_type = compute.id, compute.provider_type
    return figures


def _started_at(observation: Observation, measured: Measurement) -> datetime:
    return datetime.fromtimestamp(observation.on_core_clock(measured.started_ns) / 1e9, UTC)


def _measure_cpu(step: Step, before: Figures | None, measured: Measurement) -> None:
    figures, capacity = step.figures, measured.capacity_cores
    figures.capacity_cores, figures.cpu_seconds = capacity, measured.cpu_seconds
    if measured.cpu_ratio is not None:
        figures.cpu_ratio, figures.cpu_cores = measured.cpu_ratio, capacity and measured.cpu_ratio * capacity
        return
    if not before or before.clock_ns is None or before.cpu_seconds is None or measured.cpu_seconds is None:
        return
    used_us = round((measured.cpu_seconds - before.cpu_seconds) * 1e6)
    elapsed_us = (measured.observed_ns - before.clock_ns) // 1000
    if elapsed_us == 0:
        figures.cpu_cores, figures.cpu_ratio = before.cpu_cores, before.cpu_ratio
    elif elapsed_us > 0 and used_us >= 0:
        step.cpu_used_us, step.cpu_elapsed_us = used_us, elapsed_us
        figures.cpu_cores = used_us / elapsed_us
        figures.cpu_ratio = capacity and figures.cpu_cores / capacity


def _measure_memory(step: Step, measured: Measurement) -> None:
    figures, usage, limit = step.figures, measured.memory_bytes, measured.memory_limit_bytes
    figures.memory_bytes, figures.memory_limit_bytes = usage, limit
    figures.memory_ratio = usage / limit if usage is not None and limit else None
    figures.disk_bytes, figures.disk_limit_bytes = measured.disk_bytes, measured.disk_limit_bytes
    step.peak_memory_bytes = highest(usage, measured.peak_memory_bytes)


def _copy_throttling(source: Figures | Measurement, figures: Figures) -> None:
    figures.cpu_periods, figures.throttled_periods = source.cpu_periods, source.throttled_periods
    figures.throttled_seconds = source.throttled_seconds
