"""Where a feed's records come from. Each source is a module with the functions of `Source`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any, Protocol, cast

from django.db.models import QuerySet

from core.models import App
from destinations.models import Destination, Feed, Reason

# A record that has waited this long since Core received it is given up.
FRESH_FOR = timedelta(minutes=10)


@dataclass(kw_only=True)
class Batch:
    # Moves the cursor past the batch. It runs in the transaction that counts it, and may change the feed.
    advance: Callable[[Feed], None]
    records: Sequence[Any] = ()
    # What is given up instead of sent, by reason.
    lost: Counter[str] = field(default_factory=Counter)
    # The first and last `ts` of its lines, in nanoseconds: what to replay if they are not sent.
    time_range: list[int] | None = None
    # The batch of only its first so many records, if the cursor can stop after any of them.
    first: Callable[[int], Batch] | None = None


class Source(Protocol):
    def begin(self, feed: Feed, apps: QuerySet[App], created: bool) -> None:
        """Makes a feed that is new, or that has gained these apps, start from now."""

    def take(self, feed: Feed) -> Batch | None:
        """What is next, meant to fit in `feed.max_bytes`. None if nothing is pending."""

    def take_stale(self, feed: Feed, cutoff: datetime) -> Batch | None:
        """Some of what was received before the cutoff, as lost. None if nothing was."""

    def request(self, records: Sequence[Any]) -> Any:
        """The OTLP request that holds any run of a batch's records."""

    def probe(self, destination: Destination) -> Any:
        """An OTLP request with one record, to test a connection."""


def source_of(name: str) -> Source:
    """They import protobuf and Arrow, which an install with no destination never needs."""
    module = {"logs": "lines", "traces": "spans"}.get(name, name)
    return cast(Source, import_module(f"{__name__}.{module}"))


def reason_for(feed: Feed, received: datetime) -> str:
    """Why a record went stale: what hindered the feed while it waited, or else the receiver's pace."""
    hindered = feed.hindered_until is not None and feed.hindered_until >= received
    return feed.hindrance if hindered else Reason.DESTINATION_SLOW.value


def probe_resource(destination: Destination) -> dict[str, str]:
    return {
        "service.name": "sandscope",
        "sandscope.project": destination.project.name,
        "sandscope.destination": destination.name,
    }
