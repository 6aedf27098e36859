"""Apps' metrics, and for a destination that takes all apps, sessions' samples too."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import msgspec

from core.models import App
from destinations.backlog import METRICS_INTERVAL
from destinations.models import Destination, Feed
from destinations.sources import Batch, app_points, probe_resource, reason_for, session_points
from telemetry.otlp.metrics import Metric, Point, write_points

# Samples that have piled up are read this many seconds' worth at a time, which bounds the memory.
WINDOW = 120
TEST = Metric("sandscope.destination.test", "gauge", "{test}", "A test of the connection.")


class Totals(msgspec.Struct):
    """`Feed.totals`, as a MessagePack map."""

    # When apps' metrics were last exported, in Unix seconds.
    apps_at: int
    apps: dict[UUID, app_points.AppTotals] = {}
    sessions: dict[UUID, session_points.SessionTotals] = {}
    version: int = 1


def begin(feed: Feed, apps: Iterable[App], created: bool) -> None:
    now = int(time.time())
    feed.position = feed.position or now
    totals = Totals(now) if created else _totals(feed)
    totals.apps |= app_points.begin(apps, now)
    feed.totals = msgspec.msgpack.encode(totals)
    feed.save(update_fields=["position", "totals"])


def take(feed: Feed) -> Batch | None:
    now = int(time.time())
    if feed.position > now - METRICS_INTERVAL:
        return None
    # The last window takes the remainder with it, so that apps' metrics are never left for later.
    until = now if now - feed.position < WINDOW + METRICS_INTERVAL else feed.position + WINDOW
    return _batch(feed, until, with_apps=until == now)


def take_stale(feed: Feed, cutoff: datetime) -> Batch | None:
    """Only samples go stale. What apps counted meanwhile is in their next sums."""
    until = min(int(cutoff.timestamp()), feed.position + WINDOW * 5)
    if until <= feed.position:
        return None
    batch = _batch(feed, until, with_apps=False)
    reason = reason_for(feed, datetime.fromtimestamp(feed.position, UTC))
    return Batch(lost=Counter({reason: len(batch.records)}), advance=batch.advance)


def request(records: Sequence[Point]) -> Any:
    return write_points(records)


def probe(destination: Destination) -> Any:
    return write_points([Point(probe_resource(destination), TEST, time.time_ns(), 1)])


def _totals(feed: Feed) -> Totals:
    return msgspec.msgpack.decode(feed.totals, type=Totals)


def _batch(feed: Feed, until: int, *, with_apps: bool) -> Batch:
    destination, totals, points = feed.destination, _totals(feed), []
    delta = destination.temporality == Destination.Temporality.DELTA
    if destination.apps is None:
        floor_ms = int(feed.created_at.timestamp() * 1000)
        points += session_points.collect(
            destination.project, totals.sessions, floor_ms, feed.position * 1000, until * 1000, delta
        )
    if with_apps:
        apps = list(destination.chosen_apps().select_related("project"))
        points += app_points.collect(apps, totals.apps, totals.apps_at, until, delta)
        totals.apps_at = until

    def advance(feed: Feed) -> None:
        feed.position, feed.totals = until, msgspec.msgpack.encode(totals)

    return Batch(records=points, advance=advance)
