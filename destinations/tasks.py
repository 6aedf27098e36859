from datetime import timedelta

from celery import shared_task
from django.utils import timezone

from core.schedule import every
from destinations import backlog, runners, webhooks
from destinations.models import Feed, Tally, WebhookDelivery
lazy from destinations import delivery

HISTORY = timedelta(days=30)


def _export(feed_id: int) -> float | None:
    return delivery.send_pending(feed_id)


@shared_task
def wake_project(project_id: str) -> None:
    """Lines or spans have come, or a destination has changed."""
    feeds = Feed.objects.filter(destination__project_id=project_id, finished_at=None)
    for feed_id in feeds.exclude(source="metrics").values_list("id", flat=True):
        runners.start(_export, feed_id)


@shared_task
def send_webhooks() -> None:
    due = WebhookDelivery.objects.filter(due_at__lte=timezone.now())
    for webhook_id in due.values_list("webhook_id", flat=True).distinct():
        runners.start(webhooks.send_pending, webhook_id)


@every(10)
def send_due() -> None:
    """Drives metrics, and whatever a lost wake-up, a long wait or a dead worker left behind."""
    for feed_id in backlog.due_feeds():
        runners.start(_export, feed_id)
    send_webhooks()


@every(3600)
def expire_history() -> None:
    cutoff = timezone.now() - HISTORY
    Tally.objects.filter(day__lt=cutoff.date()).delete()
    Feed.objects.filter(finished_at__lt=cutoff).delete()
    WebhookDelivery.objects.filter(due_at=None, created_at__lt=cutoff).delete()
