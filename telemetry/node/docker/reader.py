"""Readings of containers."""

import asyncio
import time

import docker.errors
import msgspec
from docker.utils import version_gte

from core import sightings
from telemetry.node import peaks
from telemetry.node.docker import cgroups, engine
from telemetry.node.docker.container import Container
from telemetry.node.docker.gauge import YOUNG_SECONDS, Gauge
from telemetry.node.docker.reporter import find
from telemetry.node.docker.watcher import Watcher
from telemetry.node.protocol import Reading, Result, Target

# Half of the threads that talk to Docker, so that events never wait for statistics.
STATS_AT_ONCE = engine.POOL_SIZE // 2
SETTLE_SECONDS = 0.5
# Between samples, throttling matters only as the last known figure of a container that ends.
THROTTLING_EVERY = 10


class DockerReader:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._stats_turns = asyncio.Semaphore(STATS_AT_ONCE)
        self._polls = 0

    async def run(self) -> None:
        async def poll() -> float:
            return peaks.timed(self._poll)

        await peaks.keep_polling(poll)

    def _poll(self) -> None:
        self._polls += 1
        young_since = time.time() - YOUNG_SECONDS
        for id, gauge in self._watcher.gauges.items():
            container = self._watcher.containers[id]
            if container.verdict or not container.judged:
                due = (
                    self._polls % THROTTLING_EVERY == 0 or (container.evidence.started_at or 0) > young_since
                )
                gauge.poll(throttling=due and container.cpu_limit is not None)

    async def read(self, target: Target, *, sampling: bool) -> Result:
        watcher = self._watcher
        await watcher.tried.wait()
        container = find(watcher.containers, target.native_id)
        # Whoever just started or paused it expects to see that.
        await watcher.settle(*([container.id] if container else []), timeout=SETTLE_SECONDS)
        container = container or find(watcher.containers, target.native_id)
        if not (container and container.state == "running" and (gauge := watcher.gauges.get(container.id))):
            if watcher.listed.is_set():
                return "runtime_not_running"
            return "sample_unavailable" if watcher.ever_listed else "source_not_configured"
        try:
            counters = gauge.read() if gauge.cgroup else await self._stats(container, gauge)
        except FileNotFoundError, docker.errors.NotFound:
            return "runtime_not_running"
        except engine.ERRORS:
            counters = None
        if container.state != "running" or container.started_at_ns != gauge.started_at_ns:
            return "runtime_not_running"
        if counters is None or (counters.cpu_seconds is None and counters.memory_bytes is None):
            return "sample_unavailable"
        now = gauge.read_at_ns
        return Reading(
            **msgspec.structs.asdict(counters),
            # An engine in a virtual machine has a clock of its own.
            observed_at_ns=max(now, gauge.started_at_ns or 0),
            started_at_ns=gauge.started_at_ns or now,
            capacity_cores=container.cpu_limit or watcher.host_cores,
            memory_limit_bytes=container.memory_limit_bytes,
            peak_memory_bytes=gauge.peak.take(counters.memory_bytes, sampling=sampling),
            claimed_session=sightings.claimed_session(container.labels),
        )

    async def _stats(self, container: Container, gauge: Gauge) -> cgroups.Counters | None:
        async with self._stats_turns:
            if (client := self._watcher.client) is None:
                return None
            # Otherwise Docker waits a second for a figure that we do not use.
            one_shot = version_gte(client.api_version, "1.41") or None
            stats = await self._watcher.ask(client.stats, container.id, stream=False, one_shot=one_shot)
        return gauge.take_stats(stats)
