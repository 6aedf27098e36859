"""Deleting lines. They are hidden at once, and `logs.retention` then rewrites the pieces that held them."""

from django.db import transaction

from core import audit
from core.audit import Actor
from logs.models import Log
from logs.windows import Hidden


@transaction.atomic
def delete_before(log: Log, before: int, *, actor: Actor) -> None:
    """Only lines that are stored now: an old line that is written later stays."""
    hide(log.id, before)
    audit.record(actor, "log.deleted", log.owner)


@transaction.atomic
def hide(log_id: int, before: int, *, instance: str | None = None, through: int | None = None) -> None:
    for log in Log.objects.select_for_update(no_key=True).filter(id=log_id):
        new = Hidden(before, log.head if through is None else through, instance)
        others = [
            old
            for old in log.hidden
            if old["instance"] != instance or old["before"] > before or old["through"] > new.through
        ]
        log.hidden = [*others, new._asdict()]
        log.save(update_fields=["hidden"])
