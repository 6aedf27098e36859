"""Making, changing, testing and removing destinations."""

import copy
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from core import audit, billing
from core.audit import Actor
from core.errors import Conflict, Invalid, NotFound, Unprocessable
from core.models import Account, Charge, Project
from core.outbound import parse_url
from destinations import health, runners, tasks
from destinations.models import ENDPOINTS, KINDS, MAX_REQUEST_BYTES, SIGNALS, Destination, Feed
from destinations.sealing import seal
from destinations.sources import source_of
lazy from destinations import transport
lazy from destinations.transport import Answer

# A change to any of these makes it another connection, which has yet to prove itself.
CONNECTION = (*ENDPOINTS, "protocol", "compression", "sealed")


def get_destination(project: Project, name: str) -> Destination:
    destination = None if "\0" in name else project.destinations.filter(name=name).first()
    if destination is None:
        raise NotFound("No such destination.")
    return destination


def create_destination(project: Project, given: dict[str, Any], *, actor: Actor) -> Destination:
    """Stores nothing unless the receiver takes a record of each signal."""
    destination = Destination(project=project, signals=list(SIGNALS), kinds=list(KINDS))
    _apply(destination, {"headers": {}} | given)
    _check_room(destination)
    answers = _probe(destination, stop_at_failure=True)
    _require_success(destination, answers)
    with transaction.atomic():
        Account.objects.select_for_update(no_key=True).get(id=project.account_id)
        _check_room(destination)
        destination.save(force_insert=True)
        _start_feeds(destination, known_apps=[])
        _record(destination, answers)
        audit.record(actor, "destination.created", destination)
    return destination


def update_destination(destination: Destination, changes: dict[str, Any], *, actor: Actor) -> Destination:
    """A new connection is tested, and kept even if the receiver is down, but not if it may not be reached."""
    draft = copy.copy(destination)
    _apply(draft, changes)
    answers = {}
    if _reconnects(destination, draft) and not _egress_stopped(draft):
        answers = _probe(draft, stop_at_failure=True)
        _require_success(draft, {name: it for name, it in answers.items() if it.verdict == "forbidden"})
    with transaction.atomic():
        # The change applies to the row as it is now: headers given meanwhile must not reach a new host.
        destination = lock(destination)
        before, known_apps = copy.copy(destination), [app.id for app in destination.chosen_apps()]
        _apply(destination, changes)
        _check_name(destination)
        if _reconnects(before, destination):
            destination.connected = False
            destination.feeds.update(attempts=0, retry_at=timezone.now(), max_bytes=MAX_REQUEST_BYTES)
        destination.save()
        _start_feeds(destination, known_apps)
        _record(destination, answers)
        audit.record(actor, "destination.updated", destination)
    return destination


def test_destination(destination: Destination, *, actor: Actor) -> dict[str, Answer]:
    """Sends a record of each signal. One that is taken also ends that signal's backoff."""
    answers = _probe(destination, stop_at_failure=False)
    with transaction.atomic():
        _record(lock(destination), answers)
        audit.record(actor, "destination.tested", destination)
    _require_success(destination, answers)
    return answers


@transaction.atomic
def remove_destination(destination: Destination, *, actor: Actor) -> None:
    audit.record(actor, "destination.removed", destination)
    lock(destination).delete()


def lock(destination: Destination) -> Destination:
    """A fresh copy, held until the transaction ends."""
    found = destination.project.destinations.select_for_update(no_key=True).filter(id=destination.id).first()
    if found is None:
        raise NotFound("No such destination.")
    return found


def _apply(destination: Destination, changes: dict[str, Any]) -> None:
    known = _origins(destination)
    for field, value in changes.items():
        if field != "headers":
            setattr(destination, field, value)
    # Else whoever may change a destination could have its credentials sent to a host of their own.
    if "headers" in changes or not _origins(destination) <= known:
        headers = changes.get("headers") or {}
        destination.sealed, destination.header_names = seal(headers), list(headers)
    for signal in destination.signals:
        if not (destination.endpoint or getattr(destination, f"{signal}_endpoint")):
            raise Invalid(f"Give endpoint, or {signal}_endpoint.", param="endpoint")
    if "logs" in destination.signals and not destination.kinds:
        raise Invalid("Choose at least one kind of line, or leave logs out of signals.", param="kinds")


def _origins(destination: Destination) -> set[tuple[Any, ...]]:
    urls = [parse_url(text) for name in ENDPOINTS if (text := getattr(destination, name))]
    return {(url.scheme, url.host, url.port) for url in urls}


def _reconnects(before: Destination, after: Destination) -> bool:
    return any(getattr(before, field) != getattr(after, field) for field in CONNECTION)


def _check_name(destination: Destination) -> None:
    if destination.project.destinations.filter(name=destination.name).exclude(id=destination.id).exists():
        raise Conflict("A destination with this name exists.", param="name")


def _check_room(destination: Destination) -> None:
    _check_name(destination)
    account = destination.project.account
    if Destination.objects.filter(project__account=account).count() >= account.plan.max_destinations:
        raise Conflict(
            f"The {account.plan} plan's limit on destinations, over all of an account's projects, is "
            f"{account.plan.max_destinations}.",
            code="limit_reached",
        )


def _egress_stopped(destination: Destination) -> bool:
    return billing.exhausted(destination.project.account, Charge.Item.EGRESS)


def _probe(destination: Destination, *, stop_at_failure: bool) -> dict[str, Answer]:
    if _egress_stopped(destination):
        raise Unprocessable("The account's egress is stopped, so nothing can be sent.", code="egress_stopped")
    answers = {}
    for signal in destination.signals:
        body = transport.encode(destination, source_of(signal).probe(destination))
        answers[signal] = answer = transport.post(destination, signal, body)
        # With no answer at all, trying the other signals would only make the caller wait again.
        if answer.verdict != "accepted" and (stop_at_failure or answer.status is None):
            break
    return answers


def _require_success(destination: Destination, answers: dict[str, Answer]) -> None:
    for signal, answer in answers.items():
        if answer.verdict == "accepted":
            continue
        message = f"The test of {signal} failed. {answer.problem}"
        if answer.status == 404:
            path = parse_url(destination.url(signal)).path
            message += f" (The path was {path}. If it takes no {signal}, leave them out of signals.)"
        own = f"{signal}_endpoint"
        code = "address_not_allowed" if answer.verdict == "forbidden" else "connection_failed"
        raise Unprocessable(message, code=code, param=own if getattr(destination, own) else "endpoint")


def _record(destination: Destination, answers: dict[str, Answer]) -> None:
    for feed in destination.feeds.filter(source__in=answers):
        answer = answers[feed.source]
        if answer.verdict != "accepted":
            feed.last_error, feed.last_error_at = answer.problem, timezone.now()
            feed.save(update_fields=["last_error", "last_error_at"])
            continue
        health.succeeded(feed, answer.problem)
        feed.save(update_fields=health.FIELDS)
        health.announce(feed)
    runners.enqueue(tasks.wake_project, str(destination.project_id))


def _start_feeds(destination: Destination, known_apps: list[UUID]) -> None:
    """What a destination did not take before starts from now."""
    now, feeds = timezone.now(), destination.feeds
    wanted = [*destination.signals, *([Feed.REPLAY] if "logs" in destination.signals else [])]
    feeds.exclude(source__in=wanted).delete()
    # A batch that is under way was chosen by the old settings, and must not move the cursors.
    feeds.update(lease=None, leased_until=now)
    for signal in destination.signals:
        feed, created = feeds.get_or_create(source=signal)
        apps = destination.chosen_apps()
        source_of(signal).begin(feed, apps if created else apps.exclude(id__in=known_apps), created)
