"""How many lines match, over time."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from logs import parts, scan, schema, times
from logs.filters import LogFilter
from logs.models import Log
from logs.query import window_of

_WIDTHS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)


def histogram(log: Log, wanted: LogFilter, buckets: int = 60) -> dict[str, Any]:
    """`errors` counts stderr lines and 5xx requests. With no `since`, it starts at the oldest line."""
    window = window_of(log.id)
    found = parts.find([window], LogFilter(since=wanted.since, until=wanted.until))
    until = wanted.until or max([time.time_ns(), *(part.last_ts + 1 for part in found)])
    since = min((part.first_ts for part in found), default=until - times.HOUR)
    since = max(min(since if wanted.since is None else wanted.since, until - 1), 0)
    least = (until - since) / buckets / times.SECOND
    seconds = next((width for width in _WIDTHS if width >= least), -int(-least // 86400) * 86400)
    width = seconds * times.SECOND
    first = since // width
    size = (until - 1) // width - first + 1
    while True:
        lines, errors = np.zeros(size, np.int64), np.zeros(size, np.int64)
        try:
            for table in scan.unordered(
                window, replace(wanted, since=since, until=until), ("ts", "stream", "status")
            ):
                slots = schema.integers(table["ts"]) // width - first
                failed = pc.or_kleene(
                    pc.equal(table["stream"], "stderr"), pc.greater_equal(table["status"], 500)
                )
                lines += np.bincount(slots, minlength=size)
                errors += np.bincount(slots[schema.flags(failed)], minlength=size)
        except parts.Moved:
            continue
        return {
            "since": times.to_text(since),
            "until": times.to_text(until),
            "bucket_seconds": seconds,
            "buckets": [
                {"start": times.to_text((first + at) * width), "lines": total, "errors": bad}
                for at, (total, bad) in enumerate(zip(lines.tolist(), errors.tolist(), strict=True))
            ],
        }
