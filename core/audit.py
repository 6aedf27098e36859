from dataclasses import dataclass
from datetime import datetime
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
    actor: Actor, owner: App | Session, *, since: datetime | None, until: datetime | None, follow: bool
) -> None:
    """Call it outside any transaction, before reading: no line may be shown until this has committed."""
    entry = _entry(actor, "log.read", owner, None)
    entry.log_read = {
        **({"app": owner.name} if isinstance(owner, App) else {"session": str(owner.id)}),
        "since": since and since.isoformat().replace("+00:00", "Z"),
        "until": until and until.isoformat().replace("+00:00", "Z"),
        "follow": follow,
    }
    entry.save(force_insert=True)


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
