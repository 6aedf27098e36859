"""Random lives go through the sampler, the store and the route, and must match a naive model."""

import math
from dataclasses import dataclass

import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from core import sessions
from telemetry import sampler, samples
from telemetry.samples import Sample
from tests.telemetry.rig import T0, history_of

WEEK = 7 * 86400
moments = st.fixed_dictionaries(
    {
        "wait": st.sampled_from([15, 30, 30, 31, 400, 4000]),
        "event": st.sampled_from(["run"] * 6 + ["restart", "fall", "fail", "replace", "pack"]),
        "used": st.integers(0, 200).map(lambda quarters: quarters / 4),
        "capacity": st.sampled_from([0.5, 2.0, 2.0]),
        "memory": st.integers(0, 2**40),
        "limit": st.sampled_from([None, 2**41]),
        "age": st.integers(0, 3),
    }
)


@dataclass
class Seen:
    at: int
    allocation: str
    started: int | None = None
    clock: int | None = None
    counter: float | None = None
    capacity: float | None = None
    memory: int | None = None
    limit: int | None = None


def live_through(fleet, session, life):
    fleet.at(0)
    allocation, now, started, counter, seen = fleet.allocate(session), 0, 0, 0.0, []
    for moment in life:
        now += moment["wait"]
        fleet.at(now)
        counter = counter / 2 if moment["event"] == "fall" else counter + moment["used"]
        if moment["event"] == "replace":
            sessions.set_allocation_state(allocation, "released")
            allocation = fleet.allocate(session)
        if moment["event"] in ("restart", "replace"):
            started = now - 5
        if moment["event"] == "fail":
            fleet.results[allocation.native_id] = "sample_unavailable"
            seen.append(Seen(now, str(allocation.id)))
        else:
            figures = [moment[name] for name in ("capacity", "memory", "limit")]
            names = ("capacity_cores", "memory_bytes", "memory_limit_bytes")
            given = dict(zip(names, figures, strict=True))
            fleet.report(allocation, started=started, age=moment["age"], cpu_seconds=counter, **given)
            seen.append(Seen(now, str(allocation.id), started, now - moment["age"], counter, *figures))
        assert sampler.sweep()
        if moment["event"] == "pack":
            samples.pack()
    return seen


def naive_counts(held, low, high):
    observed = [sample for sample in held if sample.started is not None]
    return {
        "start": T0 + low,
        "end": T0 + high,
        "first_observed_at": T0 + min(sample.at for sample in held),
        "last_observed_at": T0 + max(sample.at for sample in held),
        "observation_count": len(held),
        "observed_count": len(observed),
        "unavailable_count": len(held) - len(observed),
    }


def naive_point(seen, held, low, high):
    observed = [sample for sample in held if sample.started is not None]
    if not observed:
        return naive_counts(held, low, high) | {"cpu": None, "memory": None}
    used = available = 0
    for sample in observed:
        before = seen[seen.index(sample) - 1] if seen.index(sample) else None
        same_run = before and (before.allocation, before.started) == (sample.allocation, sample.started)
        if same_run and before.counter <= sample.counter:
            used += sample.counter - before.counter
            available += (sample.clock - before.clock) * sample.capacity
    count, last = {"contributor_count": len(observed)}, observed[-1]
    ratio = pytest.approx(used / available, abs=1e-6) if available else None
    return naive_counts(held, low, high) | {
        "cpu": count | {"utilization_ratio": ratio, "capacity_cores": last.capacity},
        "memory": count | {"usage_bytes": last.memory, "limit_bytes": last.limit},
    }


def split(held, start, end, width):
    bounds = [(low, min(low + width, end)) for low in range(start, end, width)]
    groups = [([sample for sample in held if low <= sample.at < high], low, high) for low, high in bounds]
    return [group for group in groups if group[0]]


@settings(max_examples=30)
@given(
    life=st.lists(moments, min_size=4, max_size=14),
    start=st.integers(-100, 100),
    cut=st.integers(-1, 60),
    max_points=st.sampled_from([2, 7, 120, 1000]),
    later=st.sampled_from([0, 0, WEEK - 100, WEEK + 9000]),
)
def test_history_matches_the_model(fleet, operator, session, life, start, cut, max_points, later):
    with transaction.atomic():
        seen = live_through(fleet, session, life)
        now = seen[-1].at + later + 100
        end = max(start + 1, seen[-1].at - cut)
        fleet.at(now + 1)
        sampler.announce()
        body = history_of(operator, session, start, end, max_points)
        transaction.set_rollback(True)

    width = max(30, math.ceil((end - start) / max_points))
    kept_from = min(max(start, now + 1 - WEEK), end)
    kept = [sample for sample in seen if kept_from <= sample.at < end]
    assert body["resolution_seconds"] == width
    assert body["coverage"]["expected_sample_count"] == math.ceil((end - kept_from) / 30)
    assert body["coverage"]["buckets"] == [naive_counts(*group) for group in split(kept, start, end, width)]
    expected = {}
    for allocation in {sample.allocation for sample in kept if sample.started is not None}:
        own = [sample for sample in kept if sample.allocation == allocation]
        first = min(sample.started for sample in own if sample.started is not None)
        groups = split([sample for sample in own if sample.at >= first], start, end, width)
        expected[allocation] = (T0 + first, [naive_point(seen, *group) for group in groups])
    found = {one["allocation_id"]: (one["started_at"]["seconds"], one["points"]) for one in body["series"]}
    assert found == expected


def stored_samples():
    integers, floats = st.none() | st.integers(0, 2**63 - 1), st.none() | st.floats(0, 1e12)
    columns = [
        floats if name in ("cpu_ratio", "capacity_cores") else integers for name in Sample.__struct_fields__
    ]
    return st.lists(st.builds(Sample, st.integers(0, 2**50), *columns[1:]), min_size=1, max_size=8)


@given(stored_samples())
def test_a_block_gives_back_exactly_what_it_took(run):
    assert samples.decode(samples.BLOCK_VERSION, samples.encode(run)) == run
