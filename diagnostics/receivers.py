from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.utils import timezone

from core import live, outbound, signals
from core.models import Allocation, Key, Project, Session
from diagnostics.models import Run
from diagnostics.network import monitor
from diagnostics.otlp import content, intake, nesting
from diagnostics.usage import runs
from telemetry.traces.records import SpanRecord
from telemetry.traces.signals import Batch, records_received, watch_agents
from telemetry.traces.store import spans_stored

# An ended, discovered session is kept this long for its runs. Then they stay, as those of no session.
KEPT_FOR_RUNS = timedelta(days=90)

watch_agents(content.MARKERS, content.strip, intake.check)


@receiver(records_received)
def read_telemetry(key: Key, batches: list[Batch], **_: Any) -> None:
    intake.take(key, batches)


@receiver(spans_stored)
def resume_nesting(project: Project, spans: list[SpanRecord], **_: Any) -> None:
    # Not now: this transaction holds the span counter, which others take after the usage lock.
    transaction.on_commit(partial(nesting.resume, project.id, spans))


@receiver(outbound.call_finished)
def observe_call(project: Project, host: str, failure: str | None, **_: Any) -> None:
    monitor.call_finished(project, host, failure)


@receiver(signals.key_revoked)
def end_feeds(key: Key, **_: Any) -> None:
    live.publish(monitor.group(key.project_id), {"type": "revoked", "key": str(key.id)})


@receiver(signals.allocation_moved)
def move_runs(allocation: Allocation, source: Session, **_: Any) -> None:
    runs.move_runs(source, allocation.session)


@receiver(pre_delete, sender=Session)
def keep_spending(instance: Session, origin: Any, **_: Any) -> None:
    """What a session spent stays spent, unless its whole project goes."""
    if getattr(origin, "model", type(origin)) is not Project:
        runs.move_runs(instance, None)


@receiver(signals.sessions_expiring)
def sessions_with_runs(sessions: QuerySet[Session], **_: Any) -> list[UUID]:
    recent = sessions.filter(allocations__ended_at__gt=timezone.now() - KEPT_FOR_RUNS)
    return list(
        recent.filter(Exists(Run.objects.filter(session=OuterRef("pk")))).values_list("id", flat=True)
    )
