from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from django.db.models import Model

from core.models import App, AuditEntry, Project, Session


@dataclass(frozen=True)
class Actor:
    """An operator is a Console user, by name, or whoever holds the Core key."""

    type: Literal["operator", "key", "node", "system"]
    id: str


CORE_KEY_HOLDER = Actor("operator", "core-key")
SYSTEM = Actor("system", "sandscope")


def record(actor: Actor, action: str, target: Model, *, project: Project | None = None) -> None:
    """Call it in the transaction of the change. The project is the target's own unless given."""
    _entry(actor, action, target, project).save(force_insert=True)


def record_log_read(
    actor: Actor, *owners: App | Session, since: datetime | None, until: datetime | None, follow: bool
) -> None:
    """One entry for each. No line may be shown until they have committed."""
    asked = {"since": _in_utc(since), "until": _in_utc(until), "follow": follow}
    entries = [_entry(actor, "log.read", owner, None) for owner in owners]
    for entry, owner in zip(entries, owners, strict=True):
        entry.log_read = (
            {"app": owner.name} if isinstance(owner, App) else {"session": str(owner.id)}
        ) | asked
    AuditEntry.objects.bulk_create(entries)


def _in_utc(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z") if moment else None


def _entry(actor: Actor, action: str, target: Model, project: Project | None) -> AuditEntry:
    project = project or (target if isinstance(target, Project) else getattr(target, "project", None))
    return AuditEntry(
        actor_type=actor.type,
        actor_id=actor.id,
        action=action,
        project_id=project.id if project else None,
        project_name=project.name if project else "",
        app_name=target.name if isinstance(target, App) else "",
        target=f"{target._meta.model_name} {target}"[:400],
    )
