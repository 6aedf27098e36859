"""What an app printed each day and what became of it, and deleting its old lines."""

from datetime import UTC, datetime
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from console.charts import Chart, Series
from console.forms import done, form_page, posted
from console.logview.selection import in_readers_zone
from console.pages import actor_of, choice_of, find_app, operator_page
from console.ranges import seconds_in
from logs import catalog, deletion, usage
from logs.filters import parse_time

RANGES = ("7d", "30d", "90d")
DAY = 86400
FATES: dict[str, Any] = {
    "kept": ("Kept", "teal"),
    "not_kept": ("Not kept", "amber"),
    "dropped": ("Dropped", "red"),
}


class DeletionForm(forms.Form):
    cutoff = forms.CharField(
        label="Delete lines from before",
        help_text="An age such as 2d, a time in your zone such as 2027-01-31 09:00, or now.",
    )


@operator_page
def usage_page(request: HttpRequest, id: str) -> HttpResponse:
    app, preset = find_app(id), choice_of(request, "range", RANGES, "30d")
    days = usage.daily(catalog.app_log(app), seconds_in(preset) // DAY)
    for day in days:
        day["start"] = int(datetime.fromisoformat(day["day"]).replace(tzinfo=UTC).timestamp())
        day["end"] = day["start"] + DAY
    end = (timezone.now().timestamp() // DAY + 1) * DAY

    def chart(title: str, unit: Any, measure: str) -> Chart:
        series = [
            Series(label, {day["start"]: day[fate][measure] for day in days}, "bars", color)
            for fate, (label, color) in FATES.items()
        ]
        link = reverse("app", args=[id]) + "?from={from}&to={to}"
        start = end - seconds_in(preset)
        return Chart(
            title=title, unit=unit, start=start, end=end, step=DAY, series=series, link=link, utc=True
        )

    context = {
        "app": app,
        "span": {"preset": preset, "choices": RANGES},
        "days": days[::-1],
        "totals": [
            {"label": label, **{unit: sum(day[fate][unit] for day in days) for unit in ("lines", "bytes")}}
            for fate, (label, _) in {"printed": ("Printed", None), **FATES}.items()
        ],
        "charts": [chart("Size, by UTC day", "bytes", "bytes"), chart("Lines, by UTC day", "count", "lines")],
    }
    return render(request, "console/logs/usage.html", context)


@operator_page
def delete_lines(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)

    def save(data: dict[str, Any]) -> HttpResponse:
        before = parse_time(in_readers_zone(data["cutoff"]), "cutoff")
        deletion.delete_before(catalog.app_log(app), before, actor=actor_of(request))
        return done(request, "Deleted those lines.", "app", id)

    return form_page(
        request,
        DeletionForm(posted(request)),
        save,
        title=f"Delete old lines of {app.name}",
        warning="They are hidden at once, and gone from storage within the hour. It cannot be undone.",
        button="Delete the lines",
        parent=reverse("app-settings", args=[id]),
    )
