"""What is known of an app over a stretch of time, in a form that adds up across machines and minutes."""

import math
from collections.abc import Hashable

from msgspec import Struct

STATUS_CLASSES = ("1xx", "2xx", "3xx", "4xx", "5xx")

# Durations are counted in OTLP's exponential buckets: bucket i holds (BASE**i, BASE**(i + 1)] milliseconds.
# At this scale, the middle of a bucket is within 1.1% of anything in it.
SCALE = 5
BASE = 2 ** (2**-SCALE)
ZERO_BUCKET = -(2**15)


class Figures(Struct, omit_defaults=True):
    # By status class. A line with no valid status is under `other`.
    requests: dict[str, int] = {}
    durations: dict[int, int] = {}
    duration_sum_ms: float = 0.0
    wakes: int = 0
    instances_made: int = 0
    # The most requests at once: as each machine counted them, and as one batch of lines shows.
    peak_by_machine: dict[str, int] = {}
    peak_in_lines: int = 0
    # How the numbers of instances changed.
    running_change: int = 0
    stopped_change: int = 0
    # Sums over sweeps of the sampler, each of which adds up the app's instances.
    cpu_sum: float = 0.0
    cpu_sweeps: int = 0
    memory_sum: float = 0.0
    memory_sweeps: int = 0

    def add(self, other: Figures) -> None:
        _add_counts(self.requests, other.requests)
        _add_counts(self.durations, other.durations)
        self.duration_sum_ms += other.duration_sum_ms
        self.wakes += other.wakes
        self.instances_made += other.instances_made
        for machine, peak in other.peak_by_machine.items():
            self.peak_by_machine[machine] = max(peak, self.peak_by_machine.get(machine, 0))
        self.peak_in_lines = max(self.peak_in_lines, other.peak_in_lines)
        self.running_change += other.running_change
        self.stopped_change += other.stopped_change
        self.cpu_sum += other.cpu_sum
        self.cpu_sweeps += other.cpu_sweeps
        self.memory_sum += other.memory_sum
        self.memory_sweeps += other.memory_sweeps

    @property
    def cpu_cores(self) -> float | None:
        return self.cpu_sum / self.cpu_sweeps if self.cpu_sweeps else None

    @property
    def memory_bytes(self) -> int | None:
        return round(self.memory_sum / self.memory_sweeps) if self.memory_sweeps else None

    @property
    def in_flight(self) -> int:
        return max(sum(self.peak_by_machine.values()), self.peak_in_lines)

    def percentile_ms(self, percent: int) -> float | None:
        """The least duration that `percent` of the requests did not exceed."""
        rank = math.ceil(sum(self.durations.values()) * percent / 100)
        for bucket in sorted(self.durations):
            rank -= self.durations[bucket]
            if rank <= 0:
                return 0.0 if bucket == ZERO_BUCKET else float(f"{BASE ** (bucket + 0.5):.4g}")
        return None


def _add_counts[K: Hashable](total: dict[K, int], more: dict[K, int]) -> None:
    for key, count in more.items():
        total[key] = total.get(key, 0) + count
