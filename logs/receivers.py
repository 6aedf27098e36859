"""Every process imports this, so what needs Arrow is imported only when it is called."""

from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from core import signals
from core.models import Account, Allocation, App, Instance, Key, Session
from logs import catalog, policy, wakeups
from logs.models import Batch, Block, Log
lazy from logs import lifecycle, moving


@receiver(signals.key_revoked)
def end_streams(key: Key, **_: Any) -> None:
    wakeups.key_revoked(key.id)


@receiver(signals.app_changed)
def review_app(app: App, **_: Any) -> None:
    policy.review([catalog.app_log(app).id])


@receiver(signals.account_changed)
def review_account(account: Account, **_: Any) -> None:
    policy.review_account(account.id)


@receiver(signals.instance_changed)
def tell_of_instance(instance: Instance, previous_state: str | None, **_: Any) -> None:
    lifecycle.record(instance, previous_state)


@receiver(signals.allocation_moved)
def move_output(allocation: Allocation, source: Session, **_: Any) -> None:
    moving.move_output(source, allocation.session)


@receiver(signals.sessions_expiring)
def sessions_with_output(sessions: QuerySet[Session], **_: Any) -> list[UUID]:
    batches, blocks = (Exists(model.objects.filter(log=OuterRef("id"))) for model in (Batch, Block))
    holding = Log.objects.filter(batches | blocks, session__in=sessions)
    return [id for id in holding.values_list("session_id", flat=True) if id]


@receiver(pre_delete, sender=Log)
def wait_for_writers(instance: Log, **_: Any) -> None:
    """Otherwise a batch could be committed between the deletion of the log's batches and its own."""
    list(Log.objects.filter(id=instance.id).select_for_update().values_list("id"))
