"""Compute and token cost, by session and by project, over whole UTC days."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet, Sum
from django.utils import timezone

from core.errors import Invalid
from core.models import Project, Session
from diagnostics.models import SessionDay
from diagnostics.reports.models import ComputeDay, Price
from diagnostics.reports.prices import HOUR, PriceList
from diagnostics.times import EARLIEST, LATEST
from diagnostics.usage import totals
from diagnostics.usage.rollups import MEASURES
from diagnostics.usage.totals import TOKENS, Sums, UsageFilter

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
    return _session_costs([session.id], EARLIEST.date(), LATEST.date(), session.project)[session.id]


def project_costs(project: Project | None, first: date, last: date) -> defaultdict[UUID, Cost]:
    """For one project, or all. Both days count, as do deleted sessions and tokens of no session."""
    days = ComputeDay.objects.filter(day__range=(first, last))
    costs = _compute_by("project_id", days.filter(project=project) if project else days)
    since, until = _midnight(first), _midnight(last + timedelta(days=1))
    chosen = UsageFilter(project_id=project.id if project else None, since=since, until=until)
    for id, sums in totals.by_project(chosen).items():
        costs[id].add_tokens(sums)
    return costs


def cost_report(
    project: Project | None = None, *, first: date | None = None, last: date | None = None, limit: int = 100
) -> dict[str, Any]:
    """For one project, or all. It lists the `limit` costliest sessions, or with no prices the longest."""
    last = last or timezone.now().date()
    first = first or max(last - timedelta(days=DEFAULT_DAYS - 1), EARLIEST.date())
    if first > last:
        raise Invalid("`since` is after `until`.", param="since")
    projects = [project] if project else list(Project.objects.all())
    by_project = project_costs(project, first, last)
    top, count = _costliest_sessions(projects, first, last, limit)
    by_session = _session_costs(top, first, last, project)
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
        "session_count": count,
    }


def _costliest_sessions(
    projects: list[Project], first: date, last: date, limit: int
) -> tuple[list[UUID], int]:
    """Also counts them all. The database ranks them by `_rank`'s rule, so that only the top are loaded."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"""SELECT session_id, count(*) OVER () FROM (
                SELECT session_id, seconds, 0 AS tokens, (seconds * usd_per_hour::float
                    + core_seconds * usd_per_core_hour::float + gib_seconds * usd_per_gib_hour::float
                ) / {HOUR} AS usd
                FROM reports_computeday day LEFT JOIN reports_price price ON price.provider_type = CASE
                    WHEN day.provider_type IN (SELECT provider_type FROM reports_price)
                    THEN day.provider_type ELSE %(default)s END
                WHERE project_id = ANY(%(projects)s) AND day BETWEEN %(first)s AND %(last)s
                UNION ALL
                SELECT session_id, 0, {TOKENS}, cost_usd + estimated_usd FROM diagnostics_sessionday
                WHERE project_id = ANY(%(projects)s) AND at BETWEEN %(since)s AND %(until)s
                    AND session_id IS NOT NULL AND queries > 0
            ) parts GROUP BY session_id
            ORDER BY coalesce(sum(usd), 0) DESC, sum(seconds) DESC, sum(tokens) DESC, session_id
            LIMIT %(limit)s""",
            {
                "projects": [project.id for project in projects],
                "default": Price.DEFAULT,
                "first": first,
                "last": last,
                "since": _midnight(first),
                "until": _midnight(last),
                "limit": limit,
            },
        )
        rows = cursor.fetchall()
    return [id for id, _ in rows], rows[0][1] if rows else 0


def _session_costs(ids: list[UUID], first: date, last: date, project: Project | None) -> dict[UUID, Cost]:
    # A deleted session's id may since have been taken in another project.
    theirs = {"session_id__in": ids, **({"project": project} if project else {})}
    costs = _compute_by("session_id", ComputeDay.objects.filter(day__range=(first, last), **theirs))
    used = SessionDay.objects.filter(at__range=(_midnight(first), _midnight(last)), **theirs)
    for id, *sums in used.values_list("session_id").annotate(*(Sum(name) for name in MEASURES)):
        costs[id].add_tokens(Sums(*sums))
    return costs


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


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
