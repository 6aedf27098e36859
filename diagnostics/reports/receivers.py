from typing import Any

from django.dispatch import receiver

from core.discovery import evidence_recorded
from core.models import Allocation, Instance, Session
from core.signals import allocation_changed, allocation_moved
from diagnostics.reports import metering, milestones, report
from logs.signals import stop_facts
from telemetry.figures import Step
from telemetry.signals import swept


@receiver(evidence_recorded)
def note_evidence(compute: Allocation | Instance, **_: Any) -> None:
    milestones.note_evidence(compute)


@receiver(allocation_changed)
def note_state(allocation: Allocation, previous_state: str | None, **_: Any) -> None:
    milestones.note_state(allocation, previous_state)


@receiver(allocation_moved)
def follow_allocation(allocation: Allocation, source: Session, **_: Any) -> None:
    metering.move(allocation, source)
    source.milestones.filter(compute_id=allocation.id).update(session=allocation.session)


@receiver(swept)
def meter(sessions: list[Step], **_: Any) -> None:
    metering.meter(sessions)


@receiver(stop_facts)
def explain_stop(instance: Instance, **_: Any) -> dict[str, Any]:
    return report.stop_line_fields(instance)
