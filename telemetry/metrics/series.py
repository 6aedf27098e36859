"""An app's metrics as points in time: what the API, the Console, export and alerts read."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from django.db.models import Count

from core.errors import Invalid
from core.models import App, Instance
from telemetry.metrics import store
from telemetry.metrics.figures import STATUS_CLASSES, Figures

WIDTHS = {"minute": store.MINUTE, "hour": store.HOUR}
# Which of the two counts an instance in each state is in.
COUNTED_AS = {"running": "running", "paused": "stopped", "stopped": "stopped"}


@dataclass(frozen=True, slots=True)
class Point:
    app_id: UUID
    start: datetime
    figures: Figures
    # At the bucket's end.
    instances_running: int
    instances_stopped: int

    def describe(self) -> dict[str, Any]:
        figures = self.figures
        return {
            "start": self.start,
            "requests": dict.fromkeys(STATUS_CLASSES, 0) | figures.requests,
            "p50_ms": figures.percentile_ms(50),
            "p99_ms": figures.percentile_ms(99),
            "instances_running": self.instances_running,
            "instances_stopped": self.instances_stopped,
            "in_flight": figures.in_flight,
            "wakes": figures.wakes,
            "instances_made": figures.instances_made,
            "cpu_cores": figures.cpu_cores,
            "memory_bytes": figures.memory_bytes,
        }


def points(app_ids: Iterable[UUID], since: datetime, until: datetime, by: str = "minute") -> list[Point]:
    """For each app in turn, every kept bucket that overlaps [since, until), oldest first."""
    app_ids, width = list(app_ids), WIDTHS[by]
    first = max(store.floor(since.timestamp(), width), store.oldest_kept(width))
    current = store.floor(time.time(), width)
    # The counts of instances are worked out backwards from the present, so later buckets are read too.
    found = store.read(app_ids, width, first)
    counts: Counter[tuple[UUID, str]] = Counter()
    instances = Instance.objects.filter(app__in=app_ids, state__in=COUNTED_AS)
    for app_id, state, count in instances.values_list("app_id", "state").annotate(Count("id")):
        counts[app_id, COUNTED_AS[state]] += count

    end, result = until.timestamp(), []
    for app_id in reversed(app_ids):
        running, stopped = counts[app_id, "running"], counts[app_id, "stopped"]
        for start in range(current, first - 1, -width):
            figures = found.get((app_id, start)) or Figures()
            if start < end:
                at = datetime.fromtimestamp(start, UTC)
                result.append(Point(app_id, at, figures, max(running, 0), max(stopped, 0)))
            running, stopped = running - figures.running_change, stopped - figures.stopped_change
    return result[::-1]


def app_metrics(
    app: App, *, since: datetime | None = None, until: datetime | None = None, by: str | None = None
) -> dict[str, Any]:
    """Without `by`, minutes if they reach back to `since`. Without `since`, all that is kept."""
    if since and until and since >= until:
        raise Invalid("`from` must be before `to`.", param="from")
    if by is None:
        by = (
            "hour"
            if since and since.timestamp() < store.oldest_kept(store.MINUTE) - store.MINUTE
            else "minute"
        )
    if since is None:
        since = datetime.fromtimestamp(store.oldest_kept(WIDTHS[by]) + WIDTHS[by], UTC)
    found = points([app.id], since, until or datetime.max.replace(tzinfo=UTC), by)
    return {"by": by, "points": [point.describe() for point in found]}


def totals(since: datetime, app_ids: Iterable[UUID] | None = None) -> dict[UUID, Figures]:
    """Each app's figures from the minute that holds `since` until now. Apps with none are left out."""
    wanted = list(App.objects.values_list("id", flat=True) if app_ids is None else app_ids)
    summed: dict[UUID, Figures] = defaultdict(Figures)
    for (app_id, _), figures in store.read(wanted, store.MINUTE, since.timestamp()).items():
        summed[app_id].add(figures)
    return dict(summed)
