"""A session's stored history, as the API gives it. Clients reject any other set of keys."""

import math
import time
from collections.abc import Sequence
from typing import Any

from django.conf import settings

from core.errors import ApiError, Conflict, Unavailable
from core.models import Session
from telemetry import sampler, samples
from telemetry.buckets import Bucket, buckets, in_time_order
from telemetry.observations import has_valid_identity
from telemetry.samples import RETENTION_SECONDS, Sample

MAX_RANGE_SECONDS = 24 * 3600
MIN_BUCKET_SECONDS = 30
# These bound one response, however many allocations a session had.
MAX_SERIES = 64
MAX_TOTAL_POINTS = 10_000


class HistoryUnavailable(Unavailable):
    code = "runtime_history_unavailable"


def bucket_width(seconds: int, max_points: int) -> int:
    return max(math.ceil(seconds / max_points), MIN_BUCKET_SECONDS, settings.SAMPLE_INTERVAL)


def read(session: Session, start: int, end: int, max_points: int) -> dict[str, Any]:
    if not has_valid_identity(session):
        raise ApiError("The session's stored identity is malformed.")
    if session.mode != Session.Mode.HOSTED:
        raise Conflict("Only an openai_hosted session has history.", code="runtime_history_unsupported")
    if not sampler.is_running():
        raise HistoryUnavailable("No sampler is running. Start Sandscope's worker and beat.")

    now, width = int(time.time()), bucket_width(end - start, max_points)
    retained_start = min(max(start, now - RETENTION_SECONDS), end)
    runs = samples.read(session, retained_start * 1000, min(end, now + 1) * 1000)
    whole = list(buckets(in_time_order(runs.values()), start, end, width))
    coverage = [_coverage(bucket) for bucket in whole]

    series: list[dict[str, Any]] = []
    allocations = session.allocations.filter(id__in=[id for id in runs if id]).order_by("created_at", "id")
    for allocation_id, provider_type in allocations.values_list("id", "provider_type"):
        started_ns, since_start = _since_first_start(runs[allocation_id])
        if since_start:
            series.append(
                {
                    "environment_id": session.environment_id,
                    "allocation_id": allocation_id,
                    "started_at": {"seconds": started_ns // 10**9, "nanoseconds": started_ns % 10**9},
                    "provider_type": provider_type,
                    "points": [_point(bucket) for bucket in buckets(since_start, start, end, width)],
                }
            )
    if len(series) > MAX_SERIES or len(coverage) + sum(len(s["points"]) for s in series) > MAX_TOTAL_POINTS:
        raise HistoryUnavailable("This history is too large for one response. Ask for a shorter range.")

    return {
        "object": "agent.runtime_history",
        "source": "durable",
        "session_id": session.id,
        "requested_range": {"start": start, "end": end},
        "resolution_seconds": width,
        "generated_at": now,
        "coverage": {
            "retained_start": retained_start,
            "first_sample_at": coverage[0]["first_observed_at"] if coverage else None,
            "last_sample_at": coverage[-1]["last_observed_at"] if coverage else None,
            "sample_count": sum(len(bucket.samples) for bucket in whole),
            "expected_sample_count": math.ceil((end - retained_start) / settings.SAMPLE_INTERVAL),
            "buckets": coverage,
        },
        "series": series,
        "token_usage": [point for bucket in whole if (point := _tokens(bucket))],
    }


def _since_first_start(run: Sequence[Sample]) -> tuple[int, list[Sample]]:
    """An allocation that was never observed has no start, and so no series."""
    starts = [sample.started_ns for sample in run if sample.started_ns is not None]
    if not starts:
        return 0, []
    first = min(starts)
    return first, [sample for sample in run if sample.resolved_ms * 10**6 >= first]


def _coverage(bucket: Bucket) -> dict[str, Any]:
    observed = sum(sample.started_ns is not None for sample in bucket.samples)
    return {
        "start": bucket.start,
        "end": bucket.end,
        "first_observed_at": bucket.samples[0].resolved_ms // 1000,
        "last_observed_at": bucket.samples[-1].resolved_ms // 1000,
        "observation_count": len(bucket.samples),
        "observed_count": observed,
        "unavailable_count": len(bucket.samples) - observed,
    }


def _point(bucket: Bucket) -> dict[str, Any]:
    point = _coverage(bucket) | {"cpu": None, "memory": None}
    held = bucket.samples
    if count := sum(s.capacity_cores is not None or s.cpu_ratio is not None for s in held):
        point["cpu"] = {
            "contributor_count": count,
            "utilization_ratio": bucket.cpu_ratio(),
            "capacity_cores": bucket.last("capacity_cores"),
        }
    if measured := [s for s in held if s.memory_bytes is not None or s.memory_limit_bytes is not None]:
        point["memory"] = {
            "contributor_count": len(measured),
            "usage_bytes": measured[-1].memory_bytes,
            "limit_bytes": measured[-1].memory_limit_bytes,
        }
    return point


def _tokens(bucket: Bucket) -> dict[str, int] | None:
    for sample in reversed(bucket.samples):
        if sample.input_tokens is not None and sample.output_tokens is not None:
            return {
                "start": bucket.start,
                "end": bucket.end,
                "sampled_at": sample.resolved_ms // 1000,
                "input_tokens": sample.input_tokens,
                "output_tokens": sample.output_tokens,
            }
    return None
