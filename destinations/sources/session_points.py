"""Sessions' samples as points."""

from collections import defaultdict
from uuid import UUID

from msgspec import Struct

from core.models import Project, Session
from destinations.sources.app_points import CPU, MEMORY
from telemetry import samples
from telemetry.models import RecentSample, SampleBlock
from telemetry.otlp.metrics import Metric, Point
from telemetry.samples import Sample

# A sample is committed with its whole sweep, well within this long of being resolved.
COMMIT_MS = 60_000
# A session that has had no sample for this long starts its sums anew.
FORGET_MS = 3600_000

CPU_TIME = Metric("container.cpu.time", "sum", "s", "CPU time used.")
CAPACITY = Metric("sandscope.session.cpu.capacity", "gauge", "{cpu}", "The cores that it may use.")
MEMORY_LIMIT = Metric("sandscope.session.memory.limit", "gauge", "By", "The memory that it may use.")
TOKENS = Metric("sandscope.session.tokens", "sum", "{token}", "Model tokens. Input includes the cache.")


class SessionTotals(Struct):
    start_ms: int
    # The time of the last sample exported.
    last_ms: int
    cpu_seconds: float = 0.0
    tokens: dict[str, int] = {}


def collect(
    project: Project,
    totals: dict[UUID, SessionTotals],
    floor_ms: int,
    since_ms: int,
    until_ms: int,
    delta: bool,
) -> list[Point]:
    """The samples from `floor_ms` to `until_ms` that `totals`, exported up to `since_ms`, do not hold yet."""
    first_ms, points = max(floor_ms, since_ms - COMMIT_MS), []
    found = _samples(project, first_ms, until_ms)
    for session in Session.objects.filter(id__in=found).only("name", "created_at"):
        resource = {
            "service.name": session.name or "session",
            "service.instance.id": str(session.id),
            "sandscope.project": project.name,
            "sandscope.session": str(session.id),
        }
        for resolved_ms, sample in sorted(found[session.id].items()):
            if session.id not in totals:
                totals[session.id] = SessionTotals(first_ms - 1, first_ms - 1)
                # What an older session had used before this is not news.
                if session.created_at.timestamp() * 1000 < max(floor_ms, first_ms - FORGET_MS):
                    totals[session.id].tokens = _tokens(sample)
            if resolved_ms > totals[session.id].last_ms:
                points += _points(resource, sample, totals[session.id], session, delta)
    for id in [id for id, known in totals.items() if known.last_ms < until_ms - FORGET_MS]:
        del totals[id]
    return points


def _samples(project: Project, since_ms: int, until_ms: int) -> dict[UUID, dict[int, Sample]]:
    found: dict[UUID, dict[int, Sample]] = defaultdict(dict)
    rows = RecentSample.objects.filter(session__project=project, resolved_ms__range=(since_ms, until_ms))
    for session_id, *fields in rows.values_list("session_id", *Sample.__struct_fields__):
        found[session_id][fields[0]] = Sample(*fields)
    # Second, so that rows which are packed meanwhile are seen twice rather than never.
    blocks = SampleBlock.objects.filter(
        session__project=project, last_ms__gte=since_ms, first_ms__lte=until_ms
    )
    for session_id, version, data in blocks.values_list("session_id", "version", "data"):
        for sample in samples.decode(version, bytes(data)):
            if since_ms <= sample.resolved_ms <= until_ms:
                found[session_id][sample.resolved_ms] = sample
    return found


def _tokens(sample: Sample) -> dict[str, int]:
    counts = {"input": sample.input_tokens, "output": sample.output_tokens}
    return {name: count for name, count in counts.items() if count is not None}


def _points(
    resource: dict[str, str], sample: Sample, known: SessionTotals, session: Session, delta: bool
) -> list[Point]:
    time_ns, last_ns = sample.resolved_ms * 10**6, known.last_ms * 10**6
    cores, points = None, []
    if sample.cpu_used_us is not None and sample.cpu_elapsed_us:
        cores, used = sample.cpu_used_us / sample.cpu_elapsed_us, sample.cpu_used_us / 1e6
        known.cpu_seconds += used
        start_ns, value = (last_ns, used) if delta else (known.start_ms * 10**6, known.cpu_seconds)
        points.append(Point(resource, CPU_TIME, time_ns, value, {}, start_ns, delta))
    elif sample.cpu_ratio is not None and sample.capacity_cores:
        cores = sample.cpu_ratio * sample.capacity_cores
    gauges = {
        CPU: cores,
        CAPACITY: sample.capacity_cores,
        MEMORY: sample.memory_bytes,
        MEMORY_LIMIT: sample.memory_limit_bytes,
    }
    points += [Point(resource, metric, time_ns, it) for metric, it in gauges.items() if it is not None]
    for name, count in _tokens(sample).items():
        # A corrected report can lower a session's count, and a sum may not fall.
        before = known.tokens.get(name, 0)
        known.tokens[name] = count = max(count, before)
        created_ns = int(session.created_at.timestamp()) * 10**9
        start_ns, value = (last_ns, count - before) if delta else (created_ns, count)
        points.append(Point(resource, TOKENS, time_ns, value, {"gen_ai.token.type": name}, start_ns, delta))
    known.last_ms = sample.resolved_ms
    return points
