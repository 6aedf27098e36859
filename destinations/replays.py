"""Sending stored lines again, such as those given up in an outage."""

import re
import time

from django.db import transaction
from django.db.models import Max, Min

from core import audit
from core.audit import Actor
from core.errors import Conflict, Invalid, NotFound
from destinations import lifecycle, runners, tasks
from destinations.models import Destination, Feed, LogCursor
from logs.models import Batch, Block
lazy from logs.filters import parse_time

MAX_RUNNING = 5


@transaction.atomic
def start_replay(destination: Destination, since: str, until: str | None = None, *, actor: Actor) -> Feed:
    """It covers the lines stored by now whose `ts` is from `since` up to `until`."""
    since_ns, until_ns = parse_time(since, "since"), parse_time(until, "until") if until else time.time_ns()
    if since_ns >= until_ns:
        raise Invalid("`since` must be before `until`.", param="since")
    destination = lifecycle.lock(destination)
    if "logs" not in destination.signals:
        raise Conflict("Only lines are replayed, and this destination takes no logs.")
    if destination.feeds.filter(source=Feed.REPLAY, finished_at=None).count() >= MAX_RUNNING:
        raise Conflict(f"A destination may have {MAX_RUNNING} replays running.", code="limit_reached")
    replay = destination.feeds.create(source=Feed.REPLAY, since=since_ns, until=until_ns)
    bounds: dict[int, list[int]] = {}
    # Batches first: compaction moves lines from them to blocks, so this way none is missed.
    for model in (Batch, Block):
        pieces = model.objects.filter(
            log__app__in=destination.chosen_apps(), last_ts__gte=since_ns, first_ts__lt=until_ns
        )
        for log_id, *ends in pieces.values_list("log_id").annotate(Min("first_seq"), Max("last_seq")):
            bounds.setdefault(log_id, []).extend(ends)
    LogCursor.objects.bulk_create(
        LogCursor(feed=replay, log_id=id, sequence=min(ends) - 1, ceiling=max(ends))
        for id, ends in bounds.items()
    )
    audit.record(actor, "destination.replayed", destination)
    runners.enqueue(tasks.wake_project, str(destination.project_id))
    return replay


@transaction.atomic
def cancel_replay(destination: Destination, id: str, *, actor: Actor) -> None:
    replays = lifecycle.lock(destination).feeds.filter(source=Feed.REPLAY)
    if not re.fullmatch("[0-9]{1,18}", id) or not replays.filter(id=int(id)).delete()[0]:
        raise NotFound("No such replay.")
    audit.record(actor, "destination.replay_stopped", destination)
