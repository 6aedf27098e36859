"""Sends a feed's pending records, at least once, and accounts for each."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from uuid import uuid4

from django.db import DatabaseError, transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Greatest, Least
from django.utils import timezone

from core import billing
from core.models import Charge
from destinations import health, runners, transport
from destinations.models import Destination, Feed, Reason, Tally
from destinations.sources import FRESH_FOR, Batch, source_of
from destinations.transport import Answer

MAX_BACKOFF_SECONDS = 15
# Longer than any wait that a feed chooses or is asked for, so only a missing worker explains it.
ABSENCE = timedelta(minutes=5)
# How long one feed keeps its turn, and thus how often a feed that is behind looks for stale records.
TURN_SECONDS = 3
# A receiver that refuses even this much is refusing single records, and smaller batches would not help.
MIN_REQUEST_BYTES = 32 * 1024


class LeaseLost(Exception):
    """The destination was changed or deleted, or another worker took over. Nothing may be counted."""


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    # The last answer of each sort.
    accepted: Answer | None = None
    rejected: Answer | None = None
    retry: Answer | None = None


def send_pending(feed_id: int) -> float | None:
    """Returns the seconds until there is more to do, or None if nothing is pending."""
    now, lease = timezone.now(), uuid4()
    feeds = Feed.objects.filter(id=feed_id, finished_at=None)
    if not feeds.filter(leased_until__lte=now, retry_at__lte=now).update(
        lease=lease, leased_until=now + runners.LEASE
    ):
        # Whoever holds the lease may have died.
        waits = feeds.values_list("retry_at", "leased_until").first()
        return max((max(waits) - now).total_seconds(), 0) if waits else None
    held = Feed.objects.filter(id=feed_id, lease=lease)
    try:
        return _take_turn(held.select_related("destination__project__account__plan").get())
    except LeaseLost, Feed.DoesNotExist:
        return 0
    except Exception as error:
        if not isinstance(error, DatabaseError):
            problem = f"Sandscope could not prepare a batch ({type(error).__name__})."
            held.update(last_error=problem, last_error_at=timezone.now())
        raise
    finally:
        held.update(lease=None, leased_until=now, ran_at=timezone.now())


def _take_turn(feed: Feed) -> float | None:
    source, account = source_of(feed.source), feed.destination.project.account
    _give_up_stale(feed)
    ends = time.monotonic() + TURN_SECONDS
    while True:
        if billing.exhausted(account, Charge.Item.EGRESS):
            return _wait_for_egress(feed)
        if (batch := source.take(feed)) is None:
            return None
        outcome = Outcome()
        if batch.records:
            _send(feed, batch.records, outcome)
        if outcome.retry:
            # Else a receiver that limits its rate would get the start of a split batch for ever.
            if batch.first and (answered := outcome.counts.total()):
                _settle(feed, batch.first(answered), outcome)
            return _back_off(feed, outcome.retry)
        _settle(feed, batch, outcome)
        if account.plan.egress_included_gb is not None:
            account.refresh_from_db(fields=["balance_usd"])
        if time.monotonic() >= ends:
            return 0


def _give_up_stale(feed: Feed) -> None:
    now = timezone.now()
    known = feed.hindrance, feed.hindered_until
    if feed.ran_at < now - ABSENCE:
        feed.hindrance, feed.hindered_until = Reason.EXPORTER_DOWN.value, now
    while stale := source_of(feed.source).take_stale(feed, now - FRESH_FOR):
        _settle(feed, stale, Outcome())
        known = feed.hindrance, feed.hindered_until
    # An idle feed does not run either, so an absence counts only if something went stale in it.
    feed.hindrance, feed.hindered_until = known


def _send(feed: Feed, records: Sequence[Any], outcome: Outcome) -> None:
    """Splits what is too large, down to single records. Stops at the first answer that asks for a retry."""
    body = transport.encode(feed.destination, source_of(feed.source).request(records))
    if len(body) <= feed.max_bytes or len(records) == 1:
        if not _held(feed).update(leased_until=timezone.now() + runners.LEASE):
            raise LeaseLost
        answer = transport.post(feed.destination, feed.signal, body)
        if answer.verdict != "too_large" or len(records) == 1:
            _note(outcome, answer, len(records))
            return
        feed.max_bytes = max(MIN_REQUEST_BYTES, len(body) * 3 // 4)
    size = len(records) // max(2, -(-len(body) // feed.max_bytes)) + 1
    size = min(size, len(records) - 1)
    for start in range(0, len(records), size):
        if not outcome.retry:
            _send(feed, records[start : start + size], outcome)


def _note(outcome: Outcome, answer: Answer, count: int) -> None:
    if answer.verdict in ("retry", "forbidden"):
        outcome.retry = answer
    elif answer.verdict == "accepted":
        outcome.accepted = answer
        outcome.counts.update({Tally.SENT: max(0, count - answer.rejected)})
        outcome.counts.update({Reason.REJECTED.value: min(count, answer.rejected)})
    else:
        outcome.rejected = answer
        outcome.counts.update({Reason.REJECTED.value: count})


@transaction.atomic
def _settle(feed: Feed, batch: Batch, outcome: Outcome) -> None:
    """Moves the cursor, and counts what it passes."""
    _lock(feed)
    batch.advance(feed)
    counts = outcome.counts + batch.lost
    feed.dropped += batch.lost.total()
    if feed.source == "logs" and batch.time_range and (counts[Reason.REJECTED] or not batch.records):
        _offer_replay(feed, *batch.time_range)
    feed.sent += counts[Tally.SENT]
    feed.not_sent += counts.total() - counts[Tally.SENT]
    for name, count in counts.items():
        today = {"day": timezone.now().date(), "signal": feed.signal, "outcome": name}
        if not feed.destination.tallies.filter(**today).update(count=F("count") + count):
            feed.destination.tallies.create(**today, count=count)
    if outcome.accepted:
        health.succeeded(feed, (outcome.rejected or outcome.accepted).problem)
    elif outcome.rejected:
        health.failed(feed, outcome.rejected.problem, for_good=True)
    _save(feed)


def _offer_replay(feed: Feed, first_ns: int, last_ns: int) -> None:
    """The end is not included, and is shown to the microsecond."""
    _held(feed).update(since=Least("since", first_ns), until=Greatest("until", (last_ns // 1000 + 1) * 1000))


@transaction.atomic
def _back_off(feed: Feed, answer: Answer) -> float:
    _lock(feed)
    health.failed(feed, answer.problem, for_good=False)
    backoff = min(2 ** min(feed.attempts - 1, 10), MAX_BACKOFF_SECONDS) * random.uniform(0.8, 1)
    wait = max(answer.retry_after, 1) if answer.retry_after else backoff
    return _hinder(feed, Reason.DESTINATION_DOWN.value, wait)


@transaction.atomic
def _wait_for_egress(feed: Feed) -> None:
    _lock(feed)
    _hinder(feed, Reason.EGRESS_STOPPED.value, MAX_BACKOFF_SECONDS)


def _hinder(feed: Feed, reason: str, wait: float) -> float:
    feed.hindrance = reason
    feed.retry_at = feed.hindered_until = timezone.now() + timedelta(seconds=wait)
    _save(feed)
    return wait


def _held(feed: Feed) -> QuerySet[Feed]:
    return Feed.objects.filter(id=feed.id, lease=feed.lease)


def _lock(feed: Feed) -> None:
    """All that changes a destination's feeds holds its row first."""
    row = Destination.objects.select_for_update(no_key=True).filter(id=feed.destination_id)
    flags = row.values_list("connected", "failing").first()
    if flags is None or not _held(feed).update(leased_until=timezone.now() + runners.LEASE):
        raise LeaseLost
    feed.destination.connected, feed.destination.failing = flags


def _save(feed: Feed) -> None:
    progress = ["position", "totals", "dropped", "sent", "not_sent", "finished_at", "max_bytes", "hindrance"]
    feed.save(update_fields=[*progress, *health.FIELDS])
    health.announce(feed)
