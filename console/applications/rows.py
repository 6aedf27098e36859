"""Apps as the Console lists them: with their instances' figures and their recent requests."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Count, F, Q, QuerySet, Sum
from django.utils import timezone

from console.fleet.ends import Status
from console.fleet.rows import is_fresh
from core.models import App, Instance
from telemetry.metrics import series
from telemetry.metrics.figures import Figures

SORTS = ["name", "cpu", "memory"]
RECENT = timedelta(minutes=15)


@dataclass(frozen=True)
class AppRow:
    # Annotated by `with_figures`.
    app: Any
    traffic: Figures

    @property
    def requests(self) -> int:
        return sum(self.traffic.requests.values())

    @property
    def failed(self) -> int:
        return self.traffic.requests.get("5xx", 0)

    @property
    def p99_ms(self) -> float | None:
        return self.traffic.percentile_ms(99)

    @property
    def status(self) -> Status:
        running, present = self.app.running, self.app.present
        if running:
            return Status(
                f"{running} running" if running == present else f"{running} of {present} running", "ok"
            )
        return Status("Stopped" if present else "No instances")


def with_figures(apps: QuerySet[App], sort: str) -> QuerySet[App]:
    running = Q(instances__state=Instance.State.RUNNING)
    measured = running & is_fresh("instances__figures")
    annotated = apps.annotate(
        project_name=F("project__name"),
        running=Count("instances", filter=running),
        present=Count("instances", filter=~Q(instances__state=Instance.State.REMOVED)),
        cpu=Sum("instances__figures__cpu_cores", filter=measured),
        memory=Sum("instances__figures__memory_bytes", filter=measured),
    )
    first = [] if sort == "name" else [F(sort).desc(nulls_last=True)]
    return annotated.only("name", "project_id").order_by(*first, "name", "id")


def app_rows(apps: Iterable[App]) -> list[AppRow]:
    listed = list(apps)
    traffic = series.totals(timezone.now() - RECENT, [app.id for app in listed])
    return [AppRow(app, traffic.get(app.id) or Figures()) for app in listed]
