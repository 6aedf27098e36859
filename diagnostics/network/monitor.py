"""Each project's monitor is one row, changed under its lock, so every process sees the same one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import msgspec
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core import live
from core.models import Project
from diagnostics.models import Monitor
from diagnostics.network.state import Observation, State

# While all is well, more good news of one provider is written down no more often than this.
QUIET = timedelta(seconds=1)


def group(project_id: UUID) -> str:
    return f"network.{project_id}"


def current(project: Project) -> State:
    row = Monitor.objects.filter(project=project).first() if settings.NETWORK_MONITOR else None
    return msgspec.convert(row.state, State) if row else State(since=project.created_at)


def all_states() -> dict[Project, State]:
    rows = dict(Monitor.objects.values_list("project_id", "state")) if settings.NETWORK_MONITOR else {}
    return {
        project: msgspec.convert(rows.get(project.id) or {"since": project.created_at}, State)
        for project in Project.objects.order_by("name")
    }


def status_counts() -> Counter[str]:
    """How many projects have each status, among those that have had any news."""
    statuses = Monitor.objects.values_list("state__health__status", flat=True)
    return Counter(statuses if settings.NETWORK_MONITOR else [])


def health(project: Project) -> dict[str, Any]:
    return current(project).snapshot()


def observe(project: Project, observations: Iterable[Observation]) -> State:
    if not settings.NETWORK_MONITOR:
        return current(project)
    with changing(project) as (state, now):
        for observation in observations:
            state.observe(observation, now)
    return state


def call_finished(project: Project, host: str, failure: str | None) -> None:
    """One of Sandscope's own calls. There can be many a second, and nearly all are more of the same."""
    state = current(project)
    known = state.providers.get(host)
    if failure or state.health.status != "online" or not known or timezone.now() - known.heard_at > QUIET:
        outcome = "failed" if failure else "ok"
        observe(project, [Observation(provider=host, host=host, outcome=outcome, subcategory=failure)])


def forget(reason: str, before: datetime) -> None:
    """Returns to `unknown` every monitor that has heard nothing since the machine started or woke."""
    if not settings.NETWORK_MONITOR:
        return
    projects = Project.objects.exclude(monitor=None) if reason == "init" else Project.objects.all()
    for project in projects:
        with changing(project) as (state, now):
            if state.heard_at is None or state.heard_at < before:
                state.forget(reason, now)


@contextmanager
def changing(project: Project) -> Iterator[tuple[State, datetime]]:
    """Gives the state and the time. On leaving, stores the state and pushes its snapshot if that changed."""
    with transaction.atomic():
        fresh = msgspec.to_builtins(State(since=project.created_at))
        row, _ = Monitor.objects.select_for_update().get_or_create(project=project, defaults={"state": fresh})
        state = msgspec.convert(row.state, State)
        seq = state.seq
        yield state, timezone.now()
        row.state = msgspec.to_builtins(state)
        row.save(update_fields=["state"])
        if state.seq != seq:
            live.publish(group(project.id), {"type": "health", "snapshot": state.snapshot()})
