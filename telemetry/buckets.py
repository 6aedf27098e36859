"""Sums up samples by time bucket, for the API's history and the Console's charts alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from statistics import fmean

from telemetry.samples import Sample


@dataclass(frozen=True, slots=True)
class Bucket:
    start: int
    end: int
    samples: Sequence[Sample]

    def last(self, field: str) -> float | None:
        values = map(attrgetter(field), reversed(self.samples))
        return next((value for value in values if value is not None), None)

    def cpu_ratio(self) -> float | None:
        used, available = 0, 0.0
        for sample in self.samples:
            if sample.cpu_elapsed_us and sample.capacity_cores:
                used += sample.cpu_used_us or 0
                available += sample.cpu_elapsed_us * sample.capacity_cores
        if available:
            return used / available
        reported = [sample.cpu_ratio for sample in self.samples if sample.cpu_ratio is not None]
        return fmean(reported) if reported else None

    def cpu_cores(self) -> tuple[float | None, float | None]:
        """The mean, and the busiest interval."""
        cores, weights = [], []
        for sample in self.samples:
            if sample.cpu_elapsed_us:
                cores.append((sample.cpu_used_us or 0) / sample.cpu_elapsed_us)
            elif sample.cpu_ratio is not None and sample.capacity_cores:
                cores.append(sample.cpu_ratio * sample.capacity_cores)
            else:
                continue
            weights.append(sample.cpu_elapsed_us or 1)
        return (fmean(cores, weights), max(cores)) if cores else (None, None)

    def peak_memory(self) -> int | None:
        peaks = (sample.memory_spike_bytes or sample.memory_bytes for sample in self.samples)
        return max((peak for peak in peaks if peak is not None), default=None)


def in_time_order(runs: Iterable[Sequence[Sample]]) -> list[Sample]:
    return sorted(chain.from_iterable(runs), key=attrgetter("resolved_ms"))


def buckets(samples: Iterable[Sample], start: int, end: int, width: int) -> Iterator[Bucket]:
    """Only those that hold a sample. They count from `start`, and the last stops at `end`."""
    start_ms, width_ms = start * 1000, width * 1000
    for index, held in groupby(samples, lambda sample: (sample.resolved_ms - start_ms) // width_ms):
        yield Bucket(start + index * width, min(start + (index + 1) * width, end), list(held))
