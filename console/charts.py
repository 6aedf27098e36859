"""What a page says about a chart. `{% chart %}` puts it on the page, and charts.js draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Literal

Color = Literal["teal", "violet", "blue", "amber", "pink", "green", "red", "grey"]


@dataclass(frozen=True)
class Series:
    label: str
    # By the start of each bucket, in Unix seconds. A missing bucket or a None is a gap.
    values: Mapping[Any, Any]
    # Bars are stacked. A limit is a dashed line.
    kind: Literal["line", "area", "bars", "limit"] = "line"
    color: Color | None = None


@dataclass(frozen=True)
class Marker:
    time: float
    label: str
    color: Color = "grey"


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    unit: Literal["count", "number", "bytes", "percent", "cores", "ms", "usd"]
    start: float
    end: float
    # A bucket's width in seconds.
    step: float
    series: Sequence[Series]
    markers: Sequence[Marker] = ()
    # Where a click on a bucket leads. `{from}` and `{to}` become its bounds.
    link: str = ""
    # What it says while it has nothing but a limit to draw.
    blank: str = "Nothing in this range"
    zooms_on_click: bool = False
    # A live view adds to the bars only what happened after this time.
    counted_until: float | None = None
    # For buckets that are UTC days, which would straddle two of the reader's.
    utc: bool = False
    # False for samples at uneven times, among which only a None is a gap.
    bucketed: bool = True

    @property
    def shown(self) -> list[Series]:
        return [one for one in self.series if any(value is not None for value in one.values.values())]

    @property
    def is_blank(self) -> bool:
        return all(series.kind == "limit" for series in self.shown)

    def description(self) -> dict[str, Any]:
        shown = self.shown
        known = sorted({time for series in shown for time in series.values})
        # One empty bucket breaks a line. The slack allows for days of 25 hours.
        gaps = [before + self.step for before, after in pairwise(known) if after - before > self.step * 1.5]
        times = sorted(known + gaps if self.bucketed else known) or [self.start]
        return {
            "unit": self.unit,
            "start": self.start,
            "end": self.end,
            "step": self.step,
            "link": self.link,
            "zoomsOnClick": self.zooms_on_click,
            "countedUntil": self.counted_until,
            "timeZone": "UTC" if self.utc else None,
            "times": times,
            "markers": [asdict(marker) for marker in self.markers],
            "series": [
                {
                    "label": series.label,
                    "kind": series.kind,
                    "color": series.color,
                    "values": [
                        None if (v := series.values.get(time)) is None else float(v) for time in times
                    ],
                }
                for series in shown
            ],
        }
