"""Follows the counters of one run of a container, so that its last ones outlive its cgroup."""

import time
from contextlib import suppress
from typing import Any

from core.evidence import Evidence
from telemetry.node.docker import cgroups
from telemetry.node.docker.cgroups import Counters, working_set
from telemetry.node.docker.container import Container
from telemetry.node.peaks import Peak

# An older run's high-water mark is from a time of which we know neither when, nor how much was cache.
YOUNG_SECONDS = 10


class Gauge:
    def __init__(self, container: Container) -> None:
        self.started_at_ns = container.started_at_ns
        self.cgroup = cgroups.locate(container.id, container.pid, container.cgroup_parent)
        self.peak = Peak()
        self.last = Counters()
        young = time.time() - (container.evidence.started_at or 0) < YOUNG_SECONDS
        self._high_water: int | None = 0 if young else None
        self._usage = self._inactive = 0
        self._memory_bytes: int | None = None
        self._stamp: str | None = None
        # When `last` was new, by this machine's clock.
        self.read_at_ns = 0

    def read(self) -> Counters:
        """Raises OSError when the cgroup is gone."""
        assert self.cgroup
        self.last, self.read_at_ns = self.cgroup.cpu_counters(), time.time_ns()
        # Rootless Docker may have been given no memory controller.
        with suppress(FileNotFoundError):
            self._read_memory(always=True)
            self.last.memory_bytes = self._memory_bytes
        return self.last

    def take_stats(self, stats: dict[str, Any]) -> Counters:
        """An engine that repeats a sample has nothing new, and Core must be able to see that."""
        counters = cgroups.from_stats(stats)
        if counters.cpu_seconds is not None:
            self.last = counters
        if self._stamp is None or stats.get("read") != self._stamp:
            self._stamp, self.read_at_ns = stats.get("read"), time.time_ns()
        return counters

    def poll(self, *, throttling: bool) -> bool:
        """Whether there was still a cgroup to read."""
        if self.cgroup is None:
            return False
        try:
            self._read_memory(always=False)
            if throttling:
                self.last = self.cgroup.cpu_counters()
        except OSError:
            return False
        return True

    def close(self) -> None:
        if self.cgroup:
            self.cgroup.close()

    def ran_out_of_memory(self, evidence: Evidence) -> None:
        if self._high_water:
            # It stood at its mark just now, even if that is no new one.
            self._high_water -= 1
        if not self.poll(throttling=True) or self._high_water is None:
            infer_peak(evidence)

    def record(self, evidence: Evidence) -> None:
        if (self.peak.overall or 0) > (evidence.peak_memory_bytes or 0):
            evidence.peak_memory_bytes, evidence.peak_inferred = self.peak.overall, False
        if self.last.cpu_periods is not None:
            evidence.cpu_periods = self.last.cpu_periods
            evidence.throttled_periods = self.last.throttled_periods
            evidence.throttled_seconds = self.last.throttled_seconds

    def _read_memory(self, *, always: bool) -> None:
        assert self.cgroup
        usage, high_water = self.cgroup.usage(), self.cgroup.high_water()
        spiked = high_water is not None and self._high_water is not None and high_water > self._high_water
        # memory.stat costs the kernel the most, so a poll reads it only when there could be a new peak.
        if always or spiked or (usage != self._usage and usage > (self.peak.recent or 0)):
            inactive = self.cgroup.inactive_file()
            self._memory_bytes = working_set(usage, inactive)
            self.peak.note(self._memory_bytes)
            if spiked and high_water:
                self.peak.note(high_water - max(inactive, self._inactive))
            self._inactive = inactive
        self._usage, self._high_water = usage, high_water


def infer_peak(evidence: Evidence) -> None:
    if evidence.memory_limit_bytes and (evidence.peak_memory_bytes or 0) < evidence.memory_limit_bytes:
        evidence.peak_memory_bytes, evidence.peak_inferred = evidence.memory_limit_bytes, True
