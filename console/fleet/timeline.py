"""A session's charts, which share one axis and the marks of its lifecycle."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.conf import settings

from console import units
from console.charts import Chart, Color, Marker, Series
from console.fleet.ends import end_status
from console.ranges import TimeRange
from core.models import Session
from diagnostics.models import ToolCall
from diagnostics.reports.models import Milestone
from diagnostics.reports.timeline import MAX_EVENTS
from diagnostics.usage import calls
from diagnostics.usage.calls import Call
from telemetry.charts import session_chart

CALL_BARS = 90
TONE_COLORS: dict[str, Color] = {"bad": "red", "warn": "amber", "neutral": "grey"}


def calls_in(session: Session, span: TimeRange) -> list[Call]:
    within = ToolCall.objects.filter(run__session=session, at__gte=span.since, at__lt=span.until)
    return calls.latest(within, MAX_EVENTS)


def lifecycle(session: Session, span: TimeRange) -> list[Marker]:
    within = session.milestones.filter(at__gte=span.since, at__lte=span.until)
    return [_marker(milestone) for milestone in within.order_by("-at")[:MAX_EVENTS]]


def _marker(milestone: Milestone) -> Marker:
    time = milestone.at.timestamp()
    if milestone.event == Milestone.ENDED:
        status = end_status(milestone.cause, milestone.exit_code)
        return Marker(time, status.label, TONE_COLORS[status.tone])
    if milestone.event == Milestone.OUT_OF_MEMORY:
        return Marker(time, "A process was killed for memory", "red")
    return Marker(time, milestone.event.replace("_", " ").capitalize())


def sample_charts(session: Session, span: TimeRange, markers: Sequence[Marker]) -> list[Chart]:
    history = session_chart(session, span.start, span.end)
    frame: dict[str, Any] = {"start": span.start, "end": span.end, "step": history.resolution_seconds}
    frame["blank"] = f"Nothing here. It is sampled every {units.duration(settings.SAMPLE_INTERVAL)}."

    def values(field: str) -> dict[float, Any]:
        return {point.at: getattr(point, field) for point in history.points}

    def chart(title: str, unit: Any, *series: Series) -> Chart:
        return Chart(title=title, unit=unit, series=series, markers=markers, bucketed=False, **frame)

    cpu = chart(
        "CPU, in cores",
        "cores",
        Series("Used", values("cpu_cores"), "area", "teal"),
        Series("Limit", values("capacity_cores"), "limit"),
    )
    memory = chart(
        "Memory",
        "bytes",
        Series("Peak", values("peak_memory_bytes"), color="amber"),
        Series("Used", values("memory_bytes"), "area", "violet"),
        Series("Limit", values("memory_limit_bytes"), "limit"),
    )
    tokens = chart(
        "Tokens so far",
        "count",
        Series("Input", values("input_tokens"), color="blue"),
        Series("Output", values("output_tokens"), color="pink"),
    )
    return [cpu, memory, tokens] if tokens.shown else [cpu, memory]


def call_chart(made: list[Call], span: TimeRange, markers: Sequence[Marker]) -> Chart:
    step = math.ceil(span.seconds / CALL_BARS)
    worked: Counter[float] = Counter()
    failed: Counter[float] = Counter()
    for call in made:
        (worked if call.status == "success" else failed)[call.at.timestamp() // step * step] += 1
    return Chart(
        title="Tool calls" if len(made) < MAX_EVENTS else f"The last {MAX_EVENTS:,} tool calls",
        unit="count",
        start=span.start,
        end=span.end,
        step=step,
        series=[
            Series("Succeeded", worked, "bars", "blue"),
            Series("Did not succeed", failed, "bars", "red"),
        ],
        markers=markers,
        zooms_on_click=True,
    )
