"""Stored lines of a time range, sent again. They never go stale."""

from datetime import datetime

from django.utils import timezone

from destinations.models import Feed
from destinations.sources import Batch, lines

request = lines.request


def take(feed: Feed) -> Batch | None:
    return None if feed.finished_at else lines.take(feed) or Batch(advance=_finish)


def take_stale(feed: Feed, cutoff: datetime) -> None:
    return None


def _finish(feed: Feed) -> None:
    feed.finished_at = timezone.now()
    feed.cursors.all().delete()
    if not feed.not_sent:
        covered = feed.destination.feeds.filter(source="logs", since__gte=feed.since, until__lte=feed.until)
        covered.update(since=None, until=None)
