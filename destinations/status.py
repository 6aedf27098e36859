"""How a destination's export is going."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import Count, Min
from django.utils import timezone

from core import billing
from core.models import Charge
from destinations import backlog
from destinations.models import SIGNALS, Destination, Feed, Tally
from logs import times
from telemetry.traces.models import SpanCounter
lazy from destinations.sources import lines

# Worst first. A destination is in the worst state of any of its signals.
STATES = ("stopped", "not_connected", "failing", "retrying", "ok", "idle")
IDLE_AFTER = timedelta(minutes=5)
# The lag is read from the logs whose cursors have stood still the longest.
LAG_LOGS = 20
LISTED_REPLAYS = 10


def describe(destination: Destination) -> dict[str, Any]:
    feeds = list(destination.feeds.defer("totals").order_by("-id"))
    live = {feed.source: feed for feed in feeds if feed.source != Feed.REPLAY}
    replays = [feed for feed in feeds if feed.source == Feed.REPLAY]
    stopped = billing.exhausted(destination.project.account, Charge.Item.EGRESS)
    signals = {name: _progress(live[name], stopped) for name in SIGNALS if name in live}
    each = signals.values()
    errors = [it for it in each if it["last_error_at"]]
    # The error of a signal that is still in trouble says more than a later one that has passed.
    error = max(errors, key=lambda it: (it["state"] not in ("ok", "idle"), it["last_error_at"]), default={})
    return {
        "state": min((it["state"] for it in each), key=STATES.index, default="idle"),
        "pending": sum(it["pending"] for it in each),
        "lag_seconds": max((it["lag_seconds"] for it in each), default=0),
        "last_success_at": max(filter(None, (it["last_success_at"] for it in each)), default=None),
        "last_error": error.get("last_error"),
        "last_error_at": error.get("last_error_at"),
        "today": _today(destination),
        "signals": signals,
        "replayable": _replayable(live.get("logs"), replays),
        "replays": [describe_replay(replay) for replay in replays[:LISTED_REPLAYS]],
    }


def describe_replay(replay: Feed) -> dict[str, Any]:
    return {
        "id": str(replay.id),
        **_time_range(replay),
        "state": "done" if replay.finished_at else "running",
        "sent": replay.sent,
        "not_sent": replay.not_sent,
        "last_error": replay.last_error or None,
        "created_at": replay.created_at,
        "finished_at": replay.finished_at,
    }


def _today(destination: Destination) -> dict[str, Any]:
    sent, not_sent = dict.fromkeys(SIGNALS, 0), Counter[str]()
    for tally in destination.tallies.filter(day=timezone.now().date()):
        if tally.outcome == Tally.SENT:
            sent[tally.signal] += tally.count
        else:
            not_sent[tally.outcome] += tally.count
    return {"sent": sent, "not_sent": dict(not_sent)}


def _progress(feed: Feed, stopped: bool) -> dict[str, Any]:
    now, (pending, oldest) = timezone.now(), _pending(feed)
    if stopped:
        state = "stopped"
    elif not feed.destination.connected:
        state = "not_connected"
    elif (
        feed.state == Feed.State.OK
        and not oldest
        and (feed.last_success_at or feed.created_at) < now - IDLE_AFTER
    ):
        state = "idle"
    else:
        state = feed.state
    dropped = feed.dropped
    if feed.source == "traces":
        dropped += sum(
            SpanCounter.objects.filter(project=feed.destination.project_id).values_list("dropped", flat=True)
        )
    return {
        "state": state,
        "pending": pending,
        "lag_seconds": round(max((now - oldest).total_seconds(), 0), 3) if oldest else 0,
        "last_success_at": feed.last_success_at,
        "last_error": feed.last_error or None,
        "last_error_at": feed.last_error_at,
        "dropped": dropped,
    }


def _pending(feed: Feed) -> tuple[int, datetime | None]:
    """How many records wait, and since when. Points are made as they are sent, so none is counted."""
    if feed.source == "metrics":
        overdue = datetime.fromtimestamp(feed.position + 2 * backlog.METRICS_INTERVAL, UTC)
        return 0, overdue if overdue < timezone.now() else None
    if feed.source == "traces":
        spans = backlog.pending_spans(feed).aggregate(count=Count("id"), oldest=Min("received_at"))
        return spans["count"], spans["oldest"]
    if not (logs := list(backlog.pending_logs(feed).values_list("id", "done", "end"))):
        return 0, None
    count = lines.count_pending(feed.destination, logs)
    return count, lines.oldest_pending(log[:2] for log in logs[:LAG_LOGS]) if count else None


def _replayable(feed: Feed | None, replays: list[Feed]) -> dict[str, datetime] | None:
    if feed is None or feed.since is None:
        return None
    wanted = _time_range(feed)
    for running in (_time_range(replay) for replay in replays if not replay.finished_at):
        if running["since"] <= wanted["since"] and wanted["until"] <= running["until"]:
            return None
    return wanted


def _time_range(feed: Feed) -> dict[str, datetime]:
    return {"since": times.to_datetime(feed.since or 0), "until": times.to_datetime(feed.until or 0)}
