"""A session's history for drawing: one line across its allocations, with peaks, over up to a week."""

import math
import time
from dataclasses import dataclass

from django.conf import settings

from core.models import Session
from telemetry import sampler, samples
from telemetry.buckets import Bucket, buckets, in_time_order


@dataclass(frozen=True, slots=True)
class Point:
    """A bucket, at the Unix time of its last sample. One with nothing but a time breaks the line."""

    at: float
    cpu_cores: float | None = None
    peak_cpu_cores: float | None = None
    cpu_ratio: float | None = None
    capacity_cores: float | None = None
    memory_bytes: float | None = None
    peak_memory_bytes: float | None = None
    memory_limit_bytes: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None


@dataclass(frozen=True)
class Chart:
    start: int
    end: int
    resolution_seconds: int
    points: list[Point]


def session_chart(session: Session, start: int, end: int, max_points: int = 300) -> Chart:
    """It needs no running sampler: an outage is when people look."""
    kept_from = max(start, int(time.time()) - samples.RETENTION_SECONDS)
    width = max(math.ceil((end - kept_from) / max_points), settings.SAMPLE_INTERVAL)
    # Buckets that stay put keep a chart steady while its range slides.
    origin = kept_from - kept_from % width
    held = in_time_order(samples.read(session, kept_from * 1000, end * 1000).values())
    gap = sampler.longest_step().total_seconds()
    points: list[Point] = []
    for bucket in buckets(held, origin, end, width):
        first = bucket.samples[0].resolved_ms / 1000
        if points and first - points[-1].at > gap:
            points.append(Point((points[-1].at + first) / 2))
        points.append(_point(bucket))
    return Chart(start, end, width, points)


def _point(bucket: Bucket) -> Point:
    cores, peak_cores = bucket.cpu_cores()
    return Point(
        at=bucket.samples[-1].resolved_ms / 1000,
        cpu_cores=cores,
        peak_cpu_cores=peak_cores,
        cpu_ratio=bucket.cpu_ratio(),
        capacity_cores=bucket.last("capacity_cores"),
        memory_bytes=bucket.last("memory_bytes"),
        peak_memory_bytes=bucket.peak_memory(),
        memory_limit_bytes=bucket.last("memory_limit_bytes"),
        input_tokens=bucket.last("input_tokens"),
        output_tokens=bucket.last("output_tokens"),
    )
