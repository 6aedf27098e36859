"""Exact sums of usage over any range: rollups for its whole buckets, and receipts for its edges."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.db import connection, transaction

from diagnostics.models import DayUsage, QuarterUsage, Rollup, SessionDay, SessionUsage
from diagnostics.times import EARLIEST, LATEST
from diagnostics.usage.rollups import MEASURES, RECEIPTS, bucket_sql

Tables = Sequence[type[Rollup]]
SUMS = ", ".join(f"sum({name})" + ("" if name.endswith("_usd") else "::bigint") for name in MEASURES)
HALF_DAY = timedelta(hours=12)
TOKENS = "input_tokens + output_tokens + cache_read_tokens + cache_write_tokens"


class Sums(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: Decimal = Decimal(0)
    estimated_usd: Decimal = Decimal(0)
    queries: int = 0
    costed_queries: int = 0
    estimated_queries: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def recorded(self) -> Decimal | None:
        return self.cost_usd if self.costed_queries else None

    @property
    def estimated(self) -> Decimal | None:
        return self.estimated_usd if self.estimated_queries else None

    @property
    def unpriced_queries(self) -> int:
        return self.queries - self.costed_queries - self.estimated_queries


# Sums by the values of some columns.
Groups = dict[tuple[Any, ...], Sums]
# Sums to be added up, by the number of an edge and the value of a column.
Numbered = Iterable[tuple[tuple[Any, ...], Sums]]


@dataclass(frozen=True, kw_only=True)
class UsageFilter:
    # None is every project.
    project_id: UUID | None
    since: datetime = EARLIEST
    until: datetime = LATEST
    # Whether the range is one of receipts' times, or of their runs' starts.
    clock: Literal["at", "started_at"] = "at"
    user_id: str | None = None
    agent_id: str | None = None
    provider: str | None = None
    model: str | None = None
    session_id: UUID | None = None
    # Only the rollup buckets that start at these times.
    buckets: list[datetime] | None = None


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    """Days are in order. The other groups come costliest first."""

    total: Sums
    by_date: Groups
    by_model: Groups
    by_agent: Groups
    by_user: Groups
    by_session: Groups
    # How many more groups `by_session` would have without its limit.
    more_sessions: int = 0


def summary(chosen: UsageFilter, zone: tzinfo) -> Breakdown:
    """By UTC days, each shown as the date that its noon has in `zone`. It has no users or sessions."""
    day = bucket_sql("at", DayUsage)
    days, agents = group(chosen, [DayUsage, QuarterUsage], [day], ["provider", "model", "agent_id"])
    noons = {(datetime.combine(start, time(12), UTC),): sums for (start,), sums in days.items()}
    return Breakdown(
        total=add(list(agents.values())),
        by_date=_by_date(noons, zone),
        by_model=_regroup(agents, 0, 1),
        by_agent=_regroup(agents, 2),
        by_user={},
        by_session={},
    )


def breakdown(chosen: UsageFilter, zone: tzinfo | None, *, max_sessions: int | None = None) -> Breakdown:
    """By the calendar days of `zone`, if one is given."""
    tables: Tables = [DayUsage, QuarterUsage] if str(zone) == "UTC" else [QuarterUsage]
    with _one_snapshot():
        moments = group(chosen, tables, [bucket_sql("at", tables[0])])[0] if zone else {}
        (users,) = group(chosen, [DayUsage, QuarterUsage], ["provider", "model", "agent_id", "user_id"])
        sessions, count = _by_session(chosen, max_sessions)
    return Breakdown(
        total=add(list(users.values())),
        by_date=_by_date(moments, zone or UTC),
        by_model=_regroup(users, 0, 1),
        by_agent=_regroup(users, 2),
        by_user=_regroup(users, 3),
        by_session=sessions,
        more_sessions=count - len(sessions),
    )


def _by_session(chosen: UsageFilter, limit: int | None) -> tuple[Groups, int]:
    """The costliest, with child runs, and how many there are. Usage in no session is under `(None,)`."""
    parts, values = _parts(chosen, [SessionDay, SessionUsage], ["session_id"])
    if not parts:
        return {}, 0
    with connection.cursor() as cursor:
        cursor.execute(
            f"""SELECT k0, {SUMS}, count(*) OVER () FROM ({parts}) parts GROUP BY k0 HAVING sum(queries) > 0
            ORDER BY sum(cost_usd) + sum(estimated_usd) DESC, sum({TOKENS}) DESC, k0 LIMIT %s""",
            [*values, limit],
        )
        rows = cursor.fetchall()
    return {row[:1]: Sums(*row[1:-1]) for row in rows}, rows[0][-1] if rows else 0


def over_time(chosen: UsageFilter, edges: Sequence[datetime], column: str) -> Groups:
    """By a column and the last edge at or before each receipt. Edges, on quarter hours, span the range."""
    daily = not chosen.session_id and edges[1] - edges[0] > HALF_DAY
    parts = defaultdict(list)
    with _one_snapshot():
        for table, since, until in cover(chosen.since, chosen.until, [DayUsage] if daily else []):
            part = replace(chosen, since=since, until=until)
            for (number, value), sums in (_by_local_day if table else _by_edge)(part, edges, column):
                parts[edges[number - 1], value].append(sums)
    return {key: sums for key, same in parts.items() if (sums := add(same)).queries}


def _by_edge(chosen: UsageFilter, edges: Sequence[datetime], column: str) -> Numbered:
    return group(chosen, [QuarterUsage], [f"width_bucket(at, {_array(edges)})", column])[0].items()


def _by_local_day(chosen: UsageFilter, edges: Sequence[datetime], column: str) -> Numbered:
    """Each UTC day goes to the local day of its noon, and then the quarters outside that day are moved.

    So only as many hours of each day are read as the zone lies from UTC.
    """
    strays = []
    for count in range((chosen.until - chosen.since).days):
        start = chosen.since + timedelta(days=count)
        number = bisect_right(edges, start + HALF_DAY)
        quarters = (start + QuarterUsage.WIDTH * quarter for quarter in range(96))
        low, high = (edge.astimezone(UTC) for edge in edges[number - 1 : number + 1])
        strays += [at for at in quarters if not low <= at < high]
    own = f"width_bucket(at, {_array(edges)})"
    noons = f"width_bucket({bucket_sql('at', DayUsage)} + interval '12 hours', {_array(edges)})"
    yield from group(chosen, [DayUsage], [noons, column])[0].items()
    (moved,) = group(replace(chosen, buckets=strays), [QuarterUsage], [own, noons, column])
    for (target, source, value), sums in moved.items():
        yield (target, value), sums
        yield (source, value), Sums._make(-amount for amount in sums)


def by_project(chosen: UsageFilter) -> dict[UUID, Sums]:
    (found,) = group(chosen, [DayUsage, QuarterUsage], ["project_id"])
    return {id: sums for (id,), sums in found.items()}


def add(parts: list[Sums]) -> Sums:
    return parts[0] if len(parts) == 1 else Sums(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


def cover(
    since: datetime, until: datetime, tables: Tables
) -> Iterator[tuple[type[Rollup] | None, datetime, datetime]]:
    """Cuts a range into parts that the tables, widest first, hold whole. None stands for the receipts."""
    if since >= until:
        return
    if not tables:
        yield None, since, until
        return
    widest, *finer = tables
    first, last = since + (EARLIEST - since) % widest.WIDTH, until - (until - EARLIEST) % widest.WIDTH
    if first >= last:
        yield from cover(since, until, finer)
        return
    yield from cover(since, first, finer)
    yield widest, first, last
    yield from cover(last, until, finer)


def _parts(chosen: UsageFilter, tables: Tables, keys: list[str]) -> tuple[str, list[Any]]:
    """SQL for the rows to sum, whose keys are `k0`, `k1`…, and its values. Empty for an empty range."""
    names = ("project_id", "user_id", "agent_id", "provider", "model", "session_id")
    equal = {name: value for name in names if (value := getattr(chosen, name)) is not None}
    tables = [table for table in tables if equal.keys() <= set(table.KEY)]
    columns = ", ".join([*(f"{key} AS k{number}" for number, key in enumerate(keys)), *MEASURES])
    where = " AND ".join(
        [*(f"{name} = %s" for name in equal), f"{chosen.clock} >= %s", f"{chosen.clock} < %s"]
    )
    if chosen.buckets is not None:
        where += f" AND at = ANY({_array(chosen.buckets)})"
    if chosen.project_id is None:
        # Every index begins with the project.
        where += " AND project_id = ANY(ARRAY(SELECT id FROM core_project))"
    selects, values = [], []
    for table, since, until in cover(chosen.since, chosen.until, tables):
        selects.append(f"SELECT {columns} FROM {table._meta.db_table if table else RECEIPTS} WHERE {where}")
        values += [*equal.values(), since, until]
    return " UNION ALL ".join(selects), values


def group(chosen: UsageFilter, tables: Tables, *groupings: list[str]) -> list[Groups]:
    """Sums for each list of SQL expressions, all in one pass."""
    keys = [expression for grouping in groupings for expression in grouping]
    parts, values = _parts(chosen, tables, keys)
    found: list[Groups] = [{} for _ in groupings]
    if not parts:
        return found

    positions = [[keys.index(key) for key in grouping] for grouping in groupings]
    sets = ", ".join(f"({', '.join(f'k{number}' for number in numbers)})" for numbers in positions)
    which = " ".join(f"WHEN grouping(k{numbers[0]}) = 0 THEN {at}" for at, numbers in enumerate(positions))
    with connection.cursor() as cursor:
        cursor.execute(
            f"""SELECT {", ".join(f"k{number}" for number in range(len(keys)))}, {SUMS}, CASE {which} END
            FROM ({parts}) parts GROUP BY GROUPING SETS ({sets}) HAVING sum(queries) > 0""",
            values,
        )
        for row in cursor.fetchall():
            found[row[-1]][tuple(row[number] for number in positions[row[-1]])] = Sums(*row[len(keys) : -1])
    return found


def _array(moments: Sequence[datetime]) -> str:
    return f"'{{{','.join(moment.isoformat() for moment in moments)}}}'::timestamptz[]"


def _regroup(groups: Groups, *positions: int) -> Groups:
    parts = defaultdict(list)
    for key, sums in groups.items():
        parts[tuple(key[position] for position in positions)].append(sums)
    return _costliest_first({key: add(same) for key, same in parts.items()})


def _costliest_first(groups: Groups) -> Groups:
    def rank(key: tuple[Any, ...]) -> tuple[Decimal, int, str]:
        return -(groups[key].cost_usd + groups[key].estimated_usd), -groups[key].tokens, str(key)

    return {key: groups[key] for key in sorted(groups, key=rank)}


def _by_date(moments: Groups, zone: tzinfo) -> Groups:
    days: dict[date, list[Sums]] = defaultdict(list)
    for (moment,), sums in moments.items():
        days[moment.astimezone(zone).date()].append(sums)
    return {(day,): add(days[day]) for day in sorted(days)}


@contextmanager
def _one_snapshot() -> Iterator[None]:
    """So that every breakdown adds up to the same total while receipts arrive."""
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        if outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        yield
