from datetime import UTC, datetime, timedelta
from threading import Event, Thread
from typing import Any
from uuid import UUID

import psutil
from celery import shared_task
from celery.signals import beat_init
from django.conf import settings
from django.utils import timezone

from core.schedule import every
from diagnostics.models import AwaitedSpan
from diagnostics.network import monitor, probes, suspend

# No span stays open this long.
AWAITED_FOR = timedelta(days=7)


@every(probes.INTERVAL.total_seconds())
def probe_unwell() -> None:
    for project_id in probes.unwell_projects():
        probe.apply_async((project_id,), expires=probes.INTERVAL.total_seconds())


@shared_task
def probe(project_id: UUID) -> None:
    probes.probe_project(project_id)


@shared_task
def forget_network(reason: str, before: float) -> None:
    monitor.forget(reason, datetime.fromtimestamp(before, UTC))


@beat_init.connect
def watch_for_suspension(**_: Any) -> None:
    """An install has one beat, so its start is the install's, and a gap is noticed once."""
    if settings.NETWORK_MONITOR:
        arguments = (forget_network.delay, psutil.Process().create_time(), Event())
        Thread(target=suspend.watch, args=arguments, name="suspend", daemon=True).start()


@every(3600)
def stop_awaiting_spans() -> None:
    AwaitedSpan.objects.filter(created_at__lt=timezone.now() - AWAITED_FOR).delete()
