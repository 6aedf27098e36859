import time
from collections import defaultdict
from datetime import datetime
from typing import Any
from uuid import UUID

from django.dispatch import receiver

from core.models import Instance
from core.signals import instance_changed
from core.sql import Statement
from logs.signals import requests_seen
from telemetry.metrics import store
from telemetry.metrics.figures import Figures
from telemetry.metrics.series import COUNTED_AS
from telemetry.signals import swept
lazy from telemetry.metrics import counting


@receiver(requests_seen)
def note_requests(lines: Any, rows: Any, apps: list[UUID | None], sources: Any, **_: Any) -> Statement:
    return counting.noting(lines, rows, apps, sources)


@receiver(instance_changed)
def count_instance(instance: Instance, previous_state: str | None, **_: Any) -> None:
    before, after = COUNTED_AS.get(previous_state or ""), COUNTED_AS.get(instance.state)
    if before != after:
        change = Figures(
            running_change=(after == "running") - (before == "running"),
            stopped_change=(after == "stopped") - (before == "stopped"),
        )
        store.record({(instance.app_id, int(time.time())): change})


@receiver(swept)
def add_up_instances(at: datetime, instances: list[Any], **_: Any) -> None:
    sums: dict[store.Bucket, Figures] = defaultdict(Figures)
    for step in instances:
        bucket = (step.owner.app_id, int(at.timestamp()))
        if step.figures.cpu_cores is not None:
            sums[bucket].cpu_sum += step.figures.cpu_cores
            sums[bucket].cpu_sweeps = 1
        if step.figures.memory_bytes is not None:
            sums[bucket].memory_sum += step.figures.memory_bytes
            sums[bucket].memory_sweeps = 1
    store.record(sums)
