"""Events, posted to webhooks and signed as Standard Webhooks describes."""

import base64
import html
import secrets
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction
from django.db.models import Min
from django.utils import timezone
lazy from standardwebhooks import Webhook as Signer

from core import audit, outbound
from core.audit import Actor
from core.errors import Conflict, Unprocessable
from core.models import Event, Project
from destinations import runners
from destinations.models import Webhook, WebhookDelivery
from destinations.sealing import Unreadable, seal, unseal

MAX_WEBHOOKS = 20
# The seconds to wait after each failed attempt: about a day in all.
RETRIES = (1, 3, 10, 30, 60, 300, 900, 3600, 4 * 3600, 8 * 3600, 12 * 3600)
# Slack cuts longer messages.
MAX_SLACK_TEXT = 3000


@transaction.atomic
def create_webhook(project: Project, given: dict[str, Any], *, actor: Actor) -> tuple[Webhook, str]:
    """Also returns the signing secret, which is not shown again."""
    Project.objects.select_for_update(no_key=True).get(id=project.id)
    if project.webhooks.count() >= MAX_WEBHOOKS:
        raise Conflict(f"A project may have at most {MAX_WEBHOOKS} webhooks.", code="limit_reached")
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    webhook = Webhook(project=project, events=["*"], sealed=seal({"secret": secret}))
    _apply(webhook, given)
    audit.record(actor, "webhook.created", webhook)
    return webhook, secret


@transaction.atomic
def update_webhook(webhook: Webhook, changes: dict[str, Any], *, actor: Actor) -> None:
    _apply(webhook, changes)
    webhook.deliveries.exclude(due_at=None).update(due_at=timezone.now())
    audit.record(actor, "webhook.updated", webhook)


@transaction.atomic
def remove_webhook(webhook: Webhook, *, actor: Actor) -> None:
    audit.record(actor, "webhook.removed", webhook)
    webhook.delete()


def test_webhook(webhook: Webhook, *, actor: Actor) -> None:
    audit.record(actor, "webhook.tested", webhook)
    event = Event(project=webhook.project, type="webhook.test", data={"message": "This webhook works."})
    if problem := _post(webhook, event):
        raise Unprocessable(f"The test failed. {problem}", code="connection_failed")


def _apply(webhook: Webhook, changes: dict[str, Any]) -> None:
    for field in changes.keys() - {"url"}:
        setattr(webhook, field, changes[field])
    if "url" in changes:
        url = outbound.parse_url(changes["url"], param="url")
        try:
            outbound.check_address(url)
        except outbound.Refused as error:
            raise Unprocessable(str(error), code="address_not_allowed", param="url") from None
        webhook.origin = str(url.origin())
        webhook.sealed = seal(unseal(webhook.sealed) | {"url": changes["url"]})
        if "format" not in changes and url.host == "hooks.slack.com":
            webhook.format = Webhook.Format.SLACK
    webhook.save()


def queue_event(event: Event) -> bool:
    """Call it in the event's transaction. Returns whether any webhook wants the event."""
    wanting = [
        WebhookDelivery(webhook=webhook, event=event)
        for webhook in Webhook.objects.filter(project_id=event.project_id)
        if any(fnmatchcase(event.type, pattern) for pattern in webhook.events)
    ]
    return bool(WebhookDelivery.objects.bulk_create(wanting))


def send_pending(webhook_id: UUID) -> float | None:
    """Makes one attempt, at the oldest that is due. Returns the seconds until the next, if there is one."""
    pending = WebhookDelivery.objects.filter(webhook_id=webhook_id).exclude(due_at=None)
    due = pending.filter(due_at__lte=timezone.now()).select_related("webhook__project", "event")
    if delivery := due.order_by("created_at").first():
        leased_until = timezone.now() + runners.LEASE
        if pending.filter(id=delivery.id, due_at=delivery.due_at).update(due_at=leased_until):
            _attempt(delivery)
    next_at = pending.aggregate(first=Min("due_at"))["first"]
    return max(0.0, (next_at - timezone.now()).total_seconds()) if next_at else None


def _attempt(delivery: WebhookDelivery) -> None:
    problem, now = _post(delivery.webhook, delivery.event), timezone.now()
    state, due_at = WebhookDelivery.State.FAILED if problem else WebhookDelivery.State.DELIVERED, None
    if problem and delivery.attempts < len(RETRIES):
        state, due_at = WebhookDelivery.State.PENDING, now + timedelta(seconds=RETRIES[delivery.attempts])
    WebhookDelivery.objects.filter(id=delivery.id).update(
        state=state, due_at=due_at, attempts=delivery.attempts + 1, last_attempt_at=now, last_error=problem
    )


def _post(webhook: Webhook, event: Event) -> str:
    """Returns what went wrong, if anything did."""
    as_format = _as_slack if webhook.format == Webhook.Format.SLACK else _as_json
    body, now = msgspec.json.encode(as_format(event, webhook.project)), timezone.now()
    try:
        stored = unseal(webhook.sealed)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": str(event.id),
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Signer(stored["secret"]).sign(str(event.id), now, body),
        }
        with runners.waiting():
            reply = outbound.request(
                "POST",
                stored["url"],
                project=webhook.project,
                headers=headers,
                body=body,
                timeout=runners.REQUEST_SECONDS,
            )
    except (outbound.OutboundError, Unreadable) as error:
        return str(error)
    return "" if reply.ok else f"The receiver answered {reply.status}."


def _as_json(event: Event, project: Project) -> dict[str, Any]:
    return {
        "id": event.id,
        "type": event.type,
        "timestamp": event.created_at,
        "project": {"id": project.id, "name": project.name},
        "data": event.data,
    }


def _as_slack(event: Event, project: Project) -> dict[str, Any]:
    details = event.data.get("message") or "\n".join(f"{name}: {value}" for name, value in event.data.items())
    text = f"*{event.type}* in {project.name}\n{details}"[:MAX_SLACK_TEXT]
    # Unescaped, a name or a matched line could mention a whole channel, or pose as a link.
    return {"text": html.escape(text, quote=False), "unfurl_links": False}
