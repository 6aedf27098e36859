"""Apps' metrics as points.

Requests are filed under the minute in which they ended, and can arrive late. So an export sends what the
recent minutes have gained since the export before it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from uuid import UUID

from msgspec import Struct

from core.models import App
from destinations.sources import FRESH_FOR
from telemetry.metrics import series
from telemetry.metrics.figures import BASE, Figures
from telemetry.otlp.metrics import Metric, Point

# The bounds that the semantic conventions advise, in seconds.
BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)

DURATION = Metric("http.server.request.duration", "histogram", "s", "How long requests took.", BOUNDS)
ACTIVE = Metric("http.server.active_requests", "gauge", "{request}", "The most at once in the last minutes.")
REQUESTS = Metric("sandscope.app.requests", "sum", "{request}", "Requests, by status class.")
INSTANCES = Metric("sandscope.app.instances", "gauge", "{instance}", "Instances, by state.")
EVENTS = {
    "wakes": Metric("sandscope.app.wakes", "sum", "{wake}", "Instances woken by a request."),
    "instances_made": Metric("sandscope.app.instances_made", "sum", "{instance}", "Instances made."),
}
CPU = Metric("container.cpu.usage", "gauge", "{cpu}", "CPU in use, in cores.")
MEMORY = Metric("container.memory.usage", "gauge", "By", "Memory in use.")

# A status class, a name in EVENTS, a duration bucket's index, or `seconds`: how many of it.
Counts = dict[str, float]


class AppTotals(Struct):
    start_ns: int
    exported_ns: int
    # Since `start_ns`.
    total: Counts = {}
    # What each recent minute, by its Unix time, held at the last export.
    minutes: dict[int, Counts] = {}


def begin(apps: Iterable[App], now: int) -> dict[UUID, AppTotals]:
    """Totals that leave out all that has happened so far."""
    found = _recent(apps, now, now)
    return {id: AppTotals(now * 10**9, now * 10**9, minutes=_minutes(points)) for id, points in found.items()}


def collect(apps: list[App], totals: dict[UUID, AppTotals], last: int, now: int, delta: bool) -> list[Point]:
    """Brings `totals`, which were exported at `last`, up to `now`."""
    recent, points = _recent(apps, last, now), []
    for id in totals.keys() - recent.keys():
        del totals[id]
    for app in apps:
        known = totals.setdefault(app.id, AppTotals(last * 10**9, last * 10**9))
        gained: Counts = defaultdict(float)
        minutes = _minutes(recent[app.id])
        for minute, counts in minutes.items():
            for name, count in counts.items():
                gained[name] += max(0, count - known.minutes.get(minute, {}).get(name, 0))
        for name, count in gained.items():
            if count:
                known.total[name] = known.total.get(name, 0) + count
        resource = {"service.name": app.name, "sandscope.project": app.project.name}
        start_ns, counts = (known.exported_ns, gained) if delta else (known.start_ns, known.total)
        counts = {name: counts.get(name, 0) for name in known.total}
        points += _sums(resource, counts, start_ns, now * 10**9, delta)
        points += _gauges(resource, recent[app.id][-2:], now * 10**9, served=bool(counts))
        known.exported_ns = now * 10**9
        known.minutes = {at: it for at, it in minutes.items() if at + 60 > now - FRESH_FOR.total_seconds()}
    return points


def _recent(apps: Iterable[App], last: int, now: int) -> dict[UUID, list[series.Point]]:
    since, until = datetime.fromtimestamp(last, UTC) - FRESH_FOR, datetime.fromtimestamp(now + 1, UTC)
    found = defaultdict(list)
    for point in series.points([app.id for app in apps], since, until):
        found[point.app_id].append(point)
    return found


def _minutes(points: list[series.Point]) -> dict[int, Counts]:
    return {int(point.start.timestamp()): counts for point in points if (counts := _counts(point.figures))}


def _counts(figures: Figures) -> Counts:
    counts: Counts = defaultdict(float, figures.requests)
    counts["seconds"] = figures.duration_sum_ms / 1000
    for name in EVENTS:
        counts[name] = getattr(figures, name)
    for bucket, count in figures.durations.items():
        counts[str(bisect_right(BOUNDS, BASE**bucket / 1000))] += count
    return {name: count for name, count in counts.items() if count}


def _sums(resource: dict[str, str], counts: Counts, start_ns: int, time_ns: int, delta: bool) -> list[Point]:
    points = []
    for name, count in counts.items():
        if name in EVENTS:
            points.append(Point(resource, EVENTS[name], time_ns, int(count), {}, start_ns, delta))
        elif name != "seconds" and not name.isdigit():
            attributes = {"sandscope.status_class": name}
            points.append(Point(resource, REQUESTS, time_ns, int(count), attributes, start_ns, delta))
    if any(buckets := [int(counts.get(str(index), 0)) for index in range(len(BOUNDS) + 1)]):
        points.append(
            Point(resource, DURATION, time_ns, counts.get("seconds", 0), {}, start_ns, delta, buckets)
        )
    return points


def _gauges(resource: dict[str, str], minutes: list[series.Point], time_ns: int, served: bool) -> list[Point]:
    """From the open minute, or the one before it while that has no figure yet."""
    latest, figures = minutes[-1], [minute.figures for minute in reversed(minutes)]
    points = []
    if served:
        points.append(Point(resource, ACTIVE, time_ns, max(it.in_flight for it in figures)))
    if any(it.instances_running or it.instances_stopped or it.figures.running_change for it in minutes):
        for state, count in (("running", latest.instances_running), ("stopped", latest.instances_stopped)):
            points.append(Point(resource, INSTANCES, time_ns, count, {"sandscope.instance.state": state}))
    for metric, name in ((CPU, "cpu_cores"), (MEMORY, "memory_bytes")):
        if values := [value for it in figures if (value := getattr(it, name)) is not None]:
            points.append(Point(resource, metric, time_ns, values[0]))
    return points
