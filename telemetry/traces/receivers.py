from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet
from django.dispatch import receiver

from core.models import Allocation, Session
from core.signals import allocation_moved, sessions_expiring
from telemetry.traces.models import Span


@receiver(allocation_moved)
def move_spans(allocation: Allocation, source: Session, **_: Any) -> None:
    spans = Span.objects.filter(session=source)
    # Spans belong to an app too, and an app stays in its project.
    spans.update(session=allocation.session if allocation.session.project_id == source.project_id else None)


@receiver(sessions_expiring)
def sessions_with_spans(sessions: QuerySet[Session], **_: Any) -> list[UUID]:
    holding = sessions.filter(Exists(Span.objects.filter(session=OuterRef("id"))))
    return list(holding.values_list("id", flat=True))
