"""When a destination is failing, and the events that say so. Callers hold its row, and save the feed."""

from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from core import events
from core.outbound import parse_url
from destinations.models import Feed, Reason

# A receiver that is only restarting should wake nobody.
FAILING_AFTER = timedelta(seconds=25)
# Those of a feed that this module sets.
FIELDS = (
    "state",
    "attempts",
    "failing_since",
    "retry_at",
    "hindered_until",
    "last_success_at",
    "last_error",
    "last_error_at",
)


def succeeded(feed: Feed, problem: str = "") -> None:
    """A request had a 2xx. `problem` is what the receiver said of any records that it rejected."""
    now = timezone.now()
    feed.state, feed.attempts, feed.failing_since = Feed.State.OK, 0, None
    feed.last_success_at = feed.retry_at = now
    if feed.hindered_until:
        feed.hindered_until = min(feed.hindered_until, now)
    if problem:
        feed.last_error, feed.last_error_at = problem, now
    if not feed.destination.connected:
        feed.destination.connected = True
        feed.destination.save(update_fields=["connected"])


def failed(feed: Feed, problem: str, *, for_good: bool) -> None:
    now = timezone.now()
    feed.attempts += 1
    feed.failing_since = feed.failing_since or now
    feed.last_error, feed.last_error_at = problem, now
    lasting = feed.state == Feed.State.FAILING or now - feed.failing_since >= FAILING_AFTER
    feed.state = Feed.State.FAILING if for_good or lasting else Feed.State.RETRYING


def announce(feed: Feed) -> None:
    """Emits an event if this feed, just saved, made its destination start or stop failing.

    A replay has no say: receivers often refuse old lines while they take new ones.
    """
    destination = feed.destination
    if feed.source == Feed.REPLAY:
        return
    if feed.state == Feed.State.OK and destination.failing:
        _clear_given_up(feed)
    about = {"destination": destination.name, "destination_id": str(destination.id)}
    if feed.state == Feed.State.FAILING and not destination.failing:
        since = feed.failing_since and feed.failing_since.isoformat().replace("+00:00", "Z")
        message = f"Destination {destination.name} is failing for {feed.signal}. {feed.last_error}"
        details = {"signal": feed.signal, "error": feed.last_error, "since": since, "message": message}
        events.emit(destination.project, "destination.failing", about | details)
    elif destination.failing and feed.state == Feed.State.OK:
        if destination.feeds.exclude(source=Feed.REPLAY).filter(state=Feed.State.FAILING).exists():
            return
        message = f"Destination {destination.name} has recovered."
        events.emit(destination.project, "destination.recovered", about | {"message": message})
    else:
        return
    destination.failing = not destination.failing
    destination.save(update_fields=["failing"])


def _clear_given_up(feed: Feed) -> None:
    """A signal that gave up all it had in an outage has nothing to retry, so this one speaks for it."""
    destination = feed.destination
    # Its last failure asked for a retry, and that retry found nothing left to send.
    given_up = destination.feeds.filter(
        state=Feed.State.FAILING,
        hindrance=Reason.DESTINATION_DOWN,
        hindered_until__gt=F("last_error_at"),
        ran_at__gte=F("retry_at"),
    )
    origin = parse_url(destination.url(feed.signal)).origin()
    for other in given_up:
        if parse_url(destination.url(other.signal)).origin() == origin:
            other.state, other.attempts, other.failing_since = Feed.State.OK, 0, None
            other.save(update_fields=["state", "attempts", "failing_since"])
