"""Books each sweep's running time by day, as busy, idle or unknown."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Max
from django.utils import timezone

from core import evidence
from core.models import Allocation, Node, Session
from diagnostics.models import Receipt, ToolCall
from diagnostics.reports.endings import on_core_clock
from diagnostics.reports.models import Activity, AgentMark, ComputeDay
from telemetry import sampler
from telemetry.figures import Step
from telemetry.models import Figures
from telemetry.providers.interface import Reason
from telemetry.tables import hand_over, upsert

GIB = 2**30
RETENTION = timedelta(days=400)
# Timers and health checks stay under this many cores. So must a tenth of a very small limit.
IDLE_CORES = 0.03
# Compute that started up to this long before it was known is charged from its start, not its discovery.
DISCOVERY_DELAY = timedelta(minutes=1)
# Older receipts and tool calls are an import, and say nothing of the present.
LATEST_REPORT = timedelta(days=1)
# Without a CPU limit, these report the whole machine as their capacity.
SHARING_PROVIDERS = ("docker", "process")

Span = tuple[datetime, datetime]


def meter(steps: list[Step]) -> None:
    steps = [step for step in steps if step.observation.compute]
    if not steps:
        return
    activities = Activity.objects.in_bulk([step.owner.id for step in steps])
    machine_cores = dict(Node.objects.values_list("id", "host__cpu_count"))
    worked, book = _agent_work(), _Book()
    for step in steps:
        allocation: Any = step.observation.compute
        activity = activities.get(step.owner.id)
        if activity is None or activity.compute_id != allocation.id:
            activity = Activity(session_id=step.owner.id, compute_id=allocation.id)
            activities[step.owner.id] = activity
        if step.figures.status == Figures.Status.OBSERVED:
            _size(activity, step.figures, machine_cores.get(allocation.node_id))
            _count_running(book, step, activity, worked.get(step.owner.id, []))
        elif step.figures.reason == Reason.NOT_RUNNING:
            _count_last_stretch(book, step, activity)
        else:
            activity.idle_since = None
    upsert(list(activities.values()))
    upsert(list(book.days.values()), adding=ComputeDay.MEASURES)


def move(allocation: Allocation, source: Session) -> None:
    hand_over(Activity, allocation, source)
    owner = {"session_id": allocation.session_id, "project_id": allocation.session.project_id}
    ComputeDay.objects.filter(allocation_id=allocation.id).update(**owner)


def expire() -> None:
    ComputeDay.objects.filter(day__lt=timezone.now() - RETENTION).delete()


class _Book:
    def __init__(self) -> None:
        self.days: dict[tuple[UUID, date], ComputeDay] = {}

    def add(
        self, step: Step, size: Activity, span: Span, *, ran: int = 0, idle: int = 0, unknown: int = 0
    ) -> None:
        """Each count is 1 to book the span as such, and -1 to take that back."""
        for day, seconds in _by_day(*span):
            row = self.days.get((size.compute_id, day))
            if row is None:
                row = self.days[size.compute_id, day] = ComputeDay(
                    allocation_id=size.compute_id,
                    day=day,
                    project_id=step.owner.project_id,
                    session_id=step.owner.id,
                    provider_type=step.figures.provider_type,
                )
            row.seconds += ran * seconds
            row.core_seconds += ran * seconds * size.cores
            row.gib_seconds += ran * seconds * size.gib
            row.idle_seconds += idle * seconds
            row.idle_core_seconds += idle * seconds * size.cores
            row.idle_gib_seconds += idle * seconds * size.gib
            row.unknown_seconds += unknown * seconds


def _by_day(start: datetime, end: datetime) -> Iterator[tuple[date, float]]:
    while start < end:
        stop = min(end, datetime.combine(start.date() + timedelta(days=1), time(), UTC))
        yield start.date(), (stop - start).total_seconds()
        start = stop


def _size(activity: Activity, figures: Figures, machine_cores: int | None) -> None:
    """Thirty containers with no limits share one machine, and must not each be charged for all of it."""
    capacity = figures.capacity_cores
    shared = (
        figures.provider_type in SHARING_PROVIDERS
        and capacity
        and machine_cores
        and capacity >= machine_cores
    )
    activity.limit_cores = None if shared or figures.provider_type == "process" else capacity
    activity.limit_bytes = figures.memory_limit_bytes
    activity.cores = activity.limit_cores or figures.cpu_cores or 0
    activity.gib = (activity.limit_bytes or figures.memory_bytes or 0) / GIB


def _count_running(book: _Book, step: Step, activity: Activity, worked: list[Span]) -> None:
    figures, before = step.figures, step.previous
    now = figures.sampled_at
    start = _uncounted_from(step, activity, figures.started_at)
    followed = (
        before is not None
        and before.status == Figures.Status.OBSERVED
        and (before.compute_id, before.generation_ns) == (figures.compute_id, figures.generation_ns)
        and now - start <= sampler.longest_step()
        and figures.cpu_cores is not None
    )
    _take_back_idle(book, step, activity, worked, start)
    idle = (
        followed
        and figures.cpu_cores < min(IDLE_CORES, (figures.capacity_cores or 1) / 10)
        and not any(end > start for _, end in worked)
        and (worked or _tokens(before) == _tokens(figures))
    )
    book.add(step, activity, (start, now), ran=1, idle=bool(idle), unknown=not followed)
    activity.idle_since = (activity.idle_since or start) if idle else None
    activity.first_observed_at = activity.first_observed_at or now
    activity.counted_until, activity.running = max(start, now), True


def _count_last_stretch(book: _Book, step: Step, activity: Activity) -> None:
    """From the last sample to the end. For a run that no sweep saw, that is all of it."""
    allocation: Any = step.observation.compute
    if activity.running or allocation.ended_at:
        facts = evidence.load(allocation.evidence)
        started = on_core_clock(allocation, facts.started_at)
        finished = on_core_clock(allocation, facts.finished_at)
        if started and finished:
            activity.gib = activity.gib or (facts.memory_limit_bytes or 0) / GIB
            span = (_uncounted_from(step, activity, started), min(finished, step.figures.sampled_at))
            book.add(step, activity, span, ran=1, unknown=1)
    activity.counted_until, activity.running, activity.idle_since = step.figures.sampled_at, False, None


def _uncounted_from(step: Step, activity: Activity, started: datetime) -> datetime:
    assert step.observation.compute
    if not activity.running and activity.counted_until and started <= activity.counted_until:
        # It was paused, and nothing says when it resumed.
        return step.figures.sampled_at
    return max(started, activity.counted_until or step.observation.compute.created_at - DISCOVERY_DELAY)


def _take_back_idle(book: _Book, step: Step, activity: Activity, worked: list[Span], until: datetime) -> None:
    """Agents report a request or a tool call after it is over, when its time has been booked as idle."""
    for began, ended in sorted(worked):
        if activity.idle_since is not None and ended > activity.idle_since:
            book.add(step, activity, (max(began, activity.idle_since), min(ended, until)), idle=-1)
            activity.idle_since = ended if ended < until else None


def _tokens(figures: Any) -> tuple[int | None, int | None]:
    return figures.input_tokens, figures.output_tokens


def _agent_work() -> dict[UUID, list[Span]]:
    """When each session's agent was at work, by what has been reported since the last sweep."""
    mark, _ = AgentMark.objects.get_or_create(id=1)
    newest = [model.objects.aggregate(id=Max("id"))["id"] or 0 for model in (Receipt, ToolCall)]
    if newest == [mark.receipt_id, mark.tool_call_id]:
        return {}
    now = timezone.now()
    recent = {"run__session__isnull": False, "at__gte": now - LATEST_REPORT}
    receipts = Receipt.objects.filter(id__gt=mark.receipt_id, id__lte=newest[0], **recent)
    tool_calls = ToolCall.objects.filter(id__gt=mark.tool_call_id, id__lte=newest[1], **recent)
    mark.receipt_id, mark.tool_call_id = newest
    mark.save()

    # Idleness is known no finer than a sample, so the briefest act takes up that much time.
    lead = timedelta(seconds=settings.SAMPLE_INTERVAL)
    worked: dict[UUID, list[Span]] = defaultdict(list)
    for session_id, at in receipts.values_list("run__session_id", "at").iterator():
        worked[session_id].append((at - lead, at))
    for session_id, at, duration_ms in tool_calls.values_list(
        "run__session_id", "at", "duration_ms"
    ).iterator():
        lasted = timedelta(milliseconds=min(duration_ms or 0, LATEST_REPORT.total_seconds() * 1000))
        # Claude Code and Codex stamp a call with its end. Whichever the stamp is, the call is over by now.
        began = min(at, now - lasted)
        worked[session_id].append((began - lead, began + lasted))
    return worked
