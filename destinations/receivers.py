import time
from collections.abc import Iterable
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.dispatch import receiver

from core.models import Event, Project
from core.signals import event_emitted
from destinations import backlog, runners, tasks, webhooks
from logs.signals import lines_stored
from telemetry.traces.store import spans_stored

_woken_at: dict[UUID, float] = {}


@receiver(lines_stored)
def export_lines(projects: Iterable[UUID], **_: Any) -> None:
    transaction.on_commit(partial(_wake, projects), robust=True)


@receiver(spans_stored)
def export_spans(project: Project, **_: Any) -> None:
    transaction.on_commit(partial(_wake, [project.id]), robust=True)


@receiver(event_emitted)
def post_to_webhooks(event: Event, **_: Any) -> None:
    if webhooks.queue_event(event):
        runners.enqueue(tasks.send_webhooks)


def _wake(project_ids: Iterable[UUID]) -> None:
    now = time.monotonic()
    if due := [id for id in project_ids if _woken_at.get(id, 0) < now - runners.WAKE_INTERVAL]:
        _woken_at.update(dict.fromkeys(due, now))
        for id in backlog.exporting(due):
            runners.enqueue(tasks.wake_project, str(id))
