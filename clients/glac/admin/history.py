from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from glac.admin.checking import Amount, Cores, Count, Id, Name, Positive, exact, require

MAX_RANGE_SECONDS = 24 * 3600
MAX_SERIES = 64
MAX_TOTAL_POINTS = 10_000


class Range(TypedDict):
    start: Count
    end: Count


class Bucket(Range):
    first_observed_at: Count
    last_observed_at: Count
    observation_count: Positive
    observed_count: Count
    unavailable_count: Count


class Coverage(TypedDict):
    retained_start: Count
    first_sample_at: Count | None
    last_sample_at: Count | None
    sample_count: Count
    expected_sample_count: Count
    buckets: list[Bucket]


class CpuPoint(TypedDict):
    contributor_count: Positive
    utilization_ratio: Amount | None
    capacity_cores: Cores | None


class MemoryPoint(TypedDict):
    contributor_count: Positive
    usage_bytes: Count | None
    limit_bytes: Positive | None


class Point(Bucket):
    cpu: CpuPoint | None
    memory: MemoryPoint | None


class Moment(TypedDict):
    seconds: Count
    nanoseconds: Annotated[int, Meta(ge=0, le=999_999_999)]


class Series(TypedDict):
    environment_id: Id
    allocation_id: Id
    started_at: Moment
    provider_type: Name
    points: list[Point]


class TokenPoint(Range):
    sampled_at: Count
    input_tokens: Count
    output_tokens: Count


class RuntimeHistory(TypedDict):
    object: Literal["agent.runtime_history"]
    source: Literal["durable"]
    session_id: Id
    requested_range: Range
    resolution_seconds: Positive
    generated_at: Count
    coverage: Coverage
    series: Annotated[list[Series], Meta(max_length=MAX_SERIES)]
    token_usage: list[TokenPoint]


def check_history(answer: Any, session_id: str, asked: Range, max_points: int) -> RuntimeHistory:
    history = exact(answer, RuntimeHistory)
    require(
        (history["session_id"], history["requested_range"]) == (session_id, asked), "it is another query's"
    )
    coverage, series, tokens = history["coverage"], history["series"], history["token_usage"]
    counted: list[Sequence[Bucket]] = [coverage["buckets"], *(each["points"] for each in series)]
    require(sum(map(len, counted)) <= MAX_TOTAL_POINTS, "it has too many points")
    for spans in (*counted, tokens):
        require(len(spans) <= max_points, "it has more buckets than were asked for")
        _check_order(spans, asked, history["resolution_seconds"])
    for buckets in counted:
        for bucket in buckets:
            _check_counts(bucket)
    _check_coverage(coverage, asked)
    require(len({each["allocation_id"] for each in series}) == len(series), "an allocation has two series")
    require(len({each["environment_id"] for each in series}) <= 1, "it has two environments")
    for each in series:
        _check_series(each)
    require(
        all(at["start"] <= at["sampled_at"] < at["end"] for at in tokens), "tokens are outside their bucket"
    )
    return history


def _check_order(spans: Sequence[Range], asked: Range, width: int) -> None:
    reached = asked["start"]
    for span in spans:
        require(reached <= span["start"] < span["end"] <= asked["end"], "buckets are out of order or range")
        require(span["end"] - span["start"] <= width, "a bucket is wider than the resolution")
        reached = span["end"]


def _check_counts(bucket: Bucket) -> None:
    counted = bucket["observed_count"] + bucket["unavailable_count"]
    require(counted == bucket["observation_count"], "a bucket's counts do not add up")
    first, last = bucket["first_observed_at"], bucket["last_observed_at"]
    require(bucket["start"] <= first <= last < bucket["end"], "a sample is outside its bucket")


def _check_coverage(coverage: Coverage, asked: Range) -> None:
    buckets = coverage["buckets"]
    require(asked["start"] <= coverage["retained_start"] <= asked["end"], "`retained_start` is out of range")
    counted = sum(bucket["observation_count"] for bucket in buckets)
    require(coverage["sample_count"] == counted, "`sample_count` is not the sum of its buckets")
    ends = (buckets[0]["first_observed_at"], buckets[-1]["last_observed_at"]) if buckets else (None, None)
    require(
        (coverage["first_sample_at"], coverage["last_sample_at"]) == ends, "its first or last sample is wrong"
    )


def _check_series(series: Series) -> None:
    for point in series["points"]:
        require(point["first_observed_at"] >= series["started_at"]["seconds"], "a sample precedes its series")
        for part in filter(None, (point["cpu"], point["memory"])):
            require(part["contributor_count"] <= point["observed_count"], "a point has too many contributors")
            require(sum(value is not None for value in part.values()) > 1, "a point has an empty part")
