"""Compute and token cost, by session and by project, over whole UTC days."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet, Sum
from django.utils import timezone

from core.errors import Invalid
from core.models import Project, Session
from diagnostics.reports.models import ComputeDay
from diagnostics.reports.prices import HOUR, PriceList
from diagnostics.usage import totals
from diagnostics.usage.totals import Sums, UsageFilter

DEFAULT_DAYS = 30


@dataclass(slots=True)
class Cost:
    """An amount of money is None while nothing in it has a price."""

    compute_hours: float = 0
    core_hours: float = 0
    gib_hours: float = 0
    idle_hours: float = 0
    unknown_hours: float = 0
    unpriced_hours: float = 0
    compute_usd: float | None = None
    # The part of `compute_usd` that was spent idle.
    idle_usd: float | None = None
    tokens: int = 0
    token_usd: float | None = None
    # The part of `token_usd` that comes from list prices, where no cost was recorded.
    estimated_token_usd: float | None = None
    unpriced_queries: int = 0

    @property
    def total_usd(self) -> float | None:
        return _plus(self.compute_usd, self.token_usd)

    def add_compute(self, prices: PriceList, provider_type: str, sums: list[float]) -> None:
        """The sums are in the order of `ComputeDay.MEASURES`."""
        seconds, core_seconds, gib_seconds, *idle, unknown_seconds = [max(0.0, each) for each in sums]
        usd = prices.usd(provider_type, seconds, core_seconds, gib_seconds)
        self.compute_hours += seconds / HOUR
        self.core_hours += core_seconds / HOUR
        self.gib_hours += gib_seconds / HOUR
        self.idle_hours += idle[0] / HOUR
        self.unknown_hours += unknown_seconds / HOUR
        self.unpriced_hours += seconds / HOUR if usd is None else 0
        self.compute_usd = _plus(self.compute_usd, usd)
        self.idle_usd = _plus(self.idle_usd, prices.usd(provider_type, *idle))

    def add_tokens(self, sums: Sums) -> None:
        self.tokens += sums.tokens
        self.token_usd = _plus(self.token_usd, sums.recorded, sums.estimated)
        self.estimated_token_usd = _plus(self.estimated_token_usd, sums.estimated)
        self.unpriced_queries += sums.unpriced_queries


def session_cost(session: Session) -> Cost:
    """Over its whole life, with the tokens of child runs."""
    cost = _compute_by("session_id", ComputeDay.objects.filter(session_id=session.id))[session.id]
    cost.add_tokens(totals.total(UsageFilter(project_id=session.project_id, session_id=session.id)))
    return cost


def project_costs(projects: Iterable[Project], first: date, last: date) -> dict[UUID, Cost]:
    """Both days are included. So are deleted sessions, and tokens that were used outside any session."""
    ids = [project.id for project in projects]
    costs = _compute_by("project_id", _days(ids, first, last))
    for id in ids:
        costs[id].add_tokens(totals.total(_usage(id, first, last)))
    return costs


def cost_report(
    project: Project | None = None, *, first: date | None = None, last: date | None = None, limit: int = 100
) -> dict[str, Any]:
    """For one project, or all. It lists the `limit` costliest sessions, or with no prices the longest."""
    last = last or timezone.now().date()
    first = first or max(last - timedelta(days=DEFAULT_DAYS - 1), date(1970, 1, 1))
    if first > last:
        raise Invalid("`since` is after `until`.", param="since")
    projects = [project] if project else list(Project.objects.all())
    by_project = project_costs(projects, first, last)
    by_session = _compute_by("session_id", _days(list(by_project), first, last))
    for id in [id for id, cost in by_project.items() if cost.tokens or cost.token_usd]:
        for (session_id,), sums in totals.by_session(_usage(id, first, last)).items():
            if session_id:
                by_session[session_id].add_tokens(sums)

    top = heapq.nlargest(limit, by_session, key=lambda id: _rank(by_session[id]))
    known = Session.objects.only("name", "project_id").in_bulk(top)
    return {
        "since": first,
        "until": last,
        "total": _sum(by_project.values()),
        "projects": [
            {"project_id": each.id, "name": each.name, "cost": by_project[each.id]}
            for each in sorted(projects, key=lambda each: _rank(by_project[each.id]), reverse=True)
        ],
        "sessions": [
            {
                "session_id": id,
                "project_id": known[id].project_id if id in known else None,
                "name": known[id].name if id in known else None,
                "cost": by_session[id],
            }
            for id in top
        ],
        "session_count": len(by_session),
    }


def _days(project_ids: list[UUID], first: date, last: date) -> QuerySet[ComputeDay]:
    return ComputeDay.objects.filter(project_id__in=project_ids, day__range=(first, last))


def _usage(project_id: UUID, first: date, last: date) -> UsageFilter:
    since, until = datetime.combine(first, time(), UTC), datetime.combine(last, time(), UTC)
    return UsageFilter(project_id=project_id, since=since, until=until + timedelta(days=1))


def _compute_by(owner: str, days: QuerySet[ComputeDay]) -> defaultdict[UUID, Cost]:
    costs: defaultdict[UUID, Cost] = defaultdict(Cost)
    prices = PriceList()
    for id, provider_type, *sums in days.values_list(owner, "provider_type").annotate(
        *(Sum(measure) for measure in ComputeDay.MEASURES)
    ):
        costs[id].add_compute(prices, provider_type, sums)
    return costs


def _rank(cost: Cost) -> tuple[float, float, int]:
    return cost.total_usd or 0, cost.compute_hours, cost.tokens


def _sum(costs: Iterable[Cost]) -> Cost:
    total = Cost()
    for cost in costs:
        for name in Cost.__slots__:
            values = getattr(total, name), getattr(cost, name)
            setattr(total, name, _plus(*values) if name.endswith("_usd") else sum(values))
    return total


def _plus(*amounts: Any) -> float | None:
    known = [float(amount) for amount in amounts if amount is not None]
    return sum(known) if known else None
