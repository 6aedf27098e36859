"""An app's charts. Each leads to the lines behind it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from console.charts import Chart, Color, Series
from console.pages import find_app, operator_page
from console.ranges import TimeRange, time_range
from core.models import App
from telemetry.metrics import series, store
from telemetry.metrics.figures import Figures

RANGES = ("15m", "1h", "6h", "24h", "7d", "30d")
# A bar must be wide enough to click on.
STEPS, MAX_BARS = (60, 300, 600, 3600, 6 * 3600), 180
CLASS_COLORS: dict[str, Color] = {
    "5xx": "red",
    "4xx": "amber",
    "3xx": "blue",
    "2xx": "teal",
    "1xx": "violet",
    "other": "grey",
}


@dataclass
class Bar:
    figures: Figures = field(default_factory=Figures)
    running: int = 0
    stopped: int = 0


def _bars(app: App, span: TimeRange) -> tuple[int, dict[int, Bar]]:
    by = "minute" if span.start >= store.oldest_kept(store.MINUTE) else "hour"
    step = next(step for step in STEPS if step >= series.WIDTHS[by] and span.seconds / step <= MAX_BARS)
    bars: dict[int, Bar] = {}
    for point in series.points([app.id], span.since, span.until, by):
        bar = bars.setdefault(store.floor(point.start.timestamp(), step), Bar())
        bar.figures.add(point.figures)
        bar.running, bar.stopped = point.instances_running, point.instances_stopped
    return step, bars


def _charts(log: str, span: TimeRange, step: int, bars: dict[int, Bar]) -> list[Chart]:
    lines = log + "?from={from}&to={to}"
    requests = lines + "&kind=request"
    chart = partial(Chart, start=span.start, end=span.end, step=step)

    def of(label: str, value: Callable[[Bar], Any], kind: Any, color: Color) -> Series:
        return Series(label, {start: value(bar) for start, bar in bars.items()}, kind, color)

    def of_class(name: str) -> Series:
        return of(name, lambda bar: bar.figures.requests.get(name), "bars", CLASS_COLORS[name])

    return [
        chart(title="Requests", unit="count", link=requests, series=[*map(of_class, sorted(CLASS_COLORS))]),
        chart(title="Server errors", unit="count", link=requests + "&status=5xx", series=[of_class("5xx")]),
        chart(
            title="Duration",
            unit="ms",
            link=requests,
            series=[
                of("p50", lambda bar: bar.figures.percentile_ms(50), "line", "teal"),
                of("p99", lambda bar: bar.figures.percentile_ms(99), "line", "violet"),
            ],
        ),
        chart(
            title="Requests in flight",
            unit="count",
            link=requests,
            series=[of("most at once", lambda bar: bar.figures.in_flight, "area", "blue")],
        ),
        chart(
            title="CPU",
            unit="cores",
            link=lines,
            series=[of("all instances", lambda bar: bar.figures.cpu_cores, "area", "teal")],
        ),
        chart(
            title="Memory",
            unit="bytes",
            link=lines,
            series=[of("all instances", lambda bar: bar.figures.memory_bytes, "area", "violet")],
        ),
        chart(
            title="Instances",
            unit="count",
            link=lines + "&kind=platform",
            series=[
                of("running", lambda bar: bar.running, "bars", "green"),
                of("stopped", lambda bar: bar.stopped, "bars", "grey"),
            ],
        ),
        chart(
            title="Cold starts",
            unit="count",
            link=lines,
            series=[
                of("woken", lambda bar: bar.figures.wakes or None, "bars", "amber"),
                of("made", lambda bar: bar.figures.instances_made or None, "bars", "pink"),
            ],
        ),
    ]


@operator_page
def app_metrics(request: HttpRequest, id: str) -> HttpResponse:
    app, span = find_app(id), time_range(request, RANGES)
    log = reverse("app", args=[app.id])
    step, bars = _bars(app, span)
    total = Figures()
    for bar in bars.values():
        total.add(bar.figures)
    count, errors = sum(total.requests.values()), total.requests.get("5xx", 0)
    lines = f"{log}?from={min(bars, default=span.start)}&to={span.end}"
    context = {
        "app": app,
        "span": span,
        "step": step,
        "charts": _charts(log, span, step, bars),
        "count": count,
        "errors": errors,
        "error_share": errors / count if count else None,
        "p50": total.percentile_ms(50),
        "p99": total.percentile_ms(99),
        "requests_link": f"{lines}&kind=request",
        "errors_link": f"{lines}&kind=request&status=5xx",
    }
    return render(request, "console/traffic/metrics.html", context)
