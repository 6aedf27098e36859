"""Keeps the starts, OOM kills, ends and states that evidence, which covers only one run, would forget."""

from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from django.utils import timezone

from core import evidence
from core.models import Allocation, Instance
from diagnostics.reports.endings import Compute, end_of, on_core_clock
from diagnostics.reports.models import Milestone

RETENTION = timedelta(days=30)


def note_evidence(compute: Compute) -> None:
    facts, found = evidence.load(compute.evidence), []
    if started := on_core_clock(compute, facts.started_at):
        found.append(_milestone(compute, Milestone.STARTED, facts.started_at, started))
    # With no node watching, only a flag is left of an OOM kill.
    for moment in facts.oom_times or ([facts.finished_at] if facts.oom_killed and facts.finished_at else []):
        if at := on_core_clock(compute, moment):
            found.append(_milestone(compute, Milestone.OUT_OF_MEMORY, moment, at))
    over = compute.ended_at or facts.finished_at or facts.removed
    if over and (end := end_of(compute)):
        ended = {"cause": end.cause, "exit_code": end.exit_code}
        found.append(_milestone(compute, Milestone.ENDED, facts.started_at, end.at, **ended))
    Milestone.objects.bulk_create(
        {(milestone.event, milestone.key): milestone for milestone in found}.values(),
        update_conflicts=True,
        unique_fields=["compute_id", "event", "key"],
        update_fields=["at", "cause", "exit_code"],
    )


def note_state(allocation: Allocation, previous: str | None) -> None:
    """Leaves out the states that a start or an end already tells of."""
    starting = allocation.state == Allocation.State.RUNNING and previous in (None, *Allocation.ENDED)
    if allocation.state in Allocation.ENDED or (starting and allocation.evidence.get("started_at")):
        note_evidence(allocation)
    else:
        _milestone(allocation, allocation.state, uuid4().hex, timezone.now()).save()


def expire() -> None:
    Milestone.objects.filter(at__lt=timezone.now() - RETENTION).delete()


def _milestone(compute: Compute, event: str, key: object, at: datetime, **fields: Any) -> Milestone:
    owner = (
        {"instance_id": compute.id} if isinstance(compute, Instance) else {"session_id": compute.session_id}
    )
    return Milestone(**owner, compute_id=compute.id, event=event, key=str(key), at=at, **fields)
