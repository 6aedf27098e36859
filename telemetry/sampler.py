"""The sweep: reads every live session and instance once, and stores what it finds."""

import logging
import time
from datetime import datetime, timedelta

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.db.models import Exists, F, OuterRef, Q, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from core.models import Allocation, Instance, Session
from telemetry import figures, samples
from telemetry.figures import Step
from telemetry.models import Figures, Sweep
from telemetry.observations import observe
from telemetry.providers import reading
from telemetry.providers.interface import Reason
from telemetry.samples import Sample
from telemetry.signals import swept
from telemetry.tables import hold, upsert

logger = logging.getLogger(__name__)

SWEEP_ID = 1
# A worker that freezes in mid-sweep loses its connection, and so the lock, after this long.
FROZEN_WORKER = "60s"


def longest_step() -> timedelta:
    """Samples further apart than this have a gap between them. It forgives one slow or missed sweep."""
    return timedelta(seconds=2 * settings.SAMPLE_INTERVAL + reading.BATCH_SECONDS)


def is_running() -> bool:
    return Sweep.objects.filter(alive_at__gt=timezone.now() - 2 * longest_step()).exists()


def announce() -> None:
    """Counts the sampler as running from now, ahead of its first sweep."""
    Sweep.objects.update_or_create(id=SWEEP_ID, defaults={"alive_at": timezone.now()})


def sweep() -> bool:
    """Samples the present, never the past. Does nothing if another sweep is under way or has just run."""
    Sweep.objects.get_or_create(id=SWEEP_ID, defaults={"alive_at": timezone.now()})
    with transaction.atomic():
        record = Sweep.objects.select_for_update(skip_locked=True).first()
        now, began = timezone.now(), time.monotonic()
        if record is None or _too_soon(record.started_at, now):
            return False
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = %s", [FROZEN_WORKER])
        sessions, instances = _read()
        upsert([step.figures for step in sessions])
        upsert([step.figures for step in instances])
        samples.append(
            (step.owner.id, step.figures.compute_id, _sample(step))
            for step in sessions
            if step.figures.status != Figures.Status.INCONSISTENT
        )
        _tell(now, sessions, instances)
        record.started_at, record.alive_at, record.seconds = now, timezone.now(), time.monotonic() - began
        record.sessions, record.instances = len(sessions), len(instances)
        record.save()
    return True


def _too_soon(last: datetime | None, now: datetime) -> bool:
    return last is not None and abs((now - last).total_seconds()) < settings.SAMPLE_INTERVAL / 2


def _read() -> tuple[list[Step], list[Step]]:
    owners: list[Session | Instance] = [*_due_sessions(), *_due_instances()]
    if not owners:
        return [], []
    # At short intervals, a source that hangs must not hold the others back for a whole batch budget.
    seconds = min(max(settings.SAMPLE_INTERVAL, reading.READ_SECONDS), reading.BATCH_SECONDS)
    observations = observe(owners, seconds, sampling=True)
    held = hold(Session, (owner.id for owner in owners if isinstance(owner, Session)))
    held |= hold(Instance, (owner.id for owner in owners if isinstance(owner, Instance)))
    previous = figures.stored(owners)
    steps = [
        figures.advance(previous.get(seen.owner.id), seen) for seen in observations if seen.owner.id in held
    ]
    return (
        [step for step in steps if isinstance(step.owner, Session)],
        [step for step in steps if isinstance(step.owner, Instance)],
    )


def _due_sessions() -> list[Session]:
    """A session that has ended gets one last sample, and another only if its token totals change."""
    unended = Allocation.objects.filter(session=OuterRef("pk")).exclude(state__in=Allocation.ENDED)
    settled = Q(figures__lifecycle_state="stopped")
    for total in ("input_tokens", "output_tokens"):
        settled &= Q(**{f"{total}_now": Coalesce(F(f"figures__{total}"), Value(-1))})
    hosted = Session.objects.filter(mode=Session.Mode.HOSTED).alias(
        input_tokens_now=Coalesce("input_tokens", Value(-1)),
        output_tokens_now=Coalesce("output_tokens", Value(-1)),
    )
    return list(hosted.filter(~settled | Exists(unended)).defer("metadata"))


def _due_instances() -> list[Instance]:
    """One that has stopped is taken once more, which clears its figures."""
    unsettled = Q(figures__isnull=False) & ~Q(figures__reason=Reason.NOT_RUNNING)
    instances = Instance.objects.exclude(native_id="").defer("evidence")
    return list(instances.filter(Q(state=Instance.State.RUNNING) | unsettled))


def _sample(step: Step) -> Sample:
    found, measured = step.figures, step.observation.measurement
    sample = Sample(
        step.observation.resolved_ms, input_tokens=found.input_tokens, output_tokens=found.output_tokens
    )
    if measured and found.status == Figures.Status.OBSERVED:
        sample.started_ns = step.observation.on_core_clock(measured.started_ns)
        sample.cpu_used_us, sample.cpu_elapsed_us = step.cpu_used_us, step.cpu_elapsed_us
        sample.cpu_ratio, sample.capacity_cores = measured.cpu_ratio, measured.capacity_cores
        sample.memory_bytes, sample.memory_limit_bytes = measured.memory_bytes, measured.memory_limit_bytes
        if step.peak_memory_bytes != measured.memory_bytes:
            sample.memory_spike_bytes = step.peak_memory_bytes
    return sample


def _tell(at: datetime, sessions: list[Step], instances: list[Step]) -> None:
    """A receiver's failure must not cost the samples."""
    try:
        with transaction.atomic():
            swept.send(Sweep, at=at, sessions=sessions, instances=instances)
    except Exception as error:
        # A storage error's text can quote data.
        said = "The sweep's samples were stored, but not its rollups (%s)."
        logger.error(said, type(error).__name__, exc_info=not isinstance(error, DatabaseError))
