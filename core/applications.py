"""Apps and their instances. (Django reserves `apps.py`.)"""

import re
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from core import audit
from core.audit import Actor
from core.dismissals import dismiss
from core.errors import Conflict, Invalid
from core.models import App, Instance, Node, Project
from core.signals import app_changed, instance_changed

APP_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"


def app_name_from(text: str) -> str:
    """The nearest valid name to one that we cannot refuse, such as a label or a `service.name`."""
    return re.sub(r"[^\w.-]+", "-", text.strip(), flags=re.ASCII).lstrip("._-")[:128] or "unnamed"


@transaction.atomic
def create_app(project: Project, name: str, *, actor: Actor, **settings: Any) -> App:
    try:
        app = project.apps.create(name=name, **settings)
    except IntegrityError:
        raise Conflict("An app with this name exists.", param="name") from None
    audit.record(actor, "app.created", app)
    app_changed.send(App, app=app)
    return app


def ensure_app(project: Project, name: str) -> App:
    """The app of this name, made on first sight."""
    app, created = project.apps.get_or_create(name=app_name_from(name))
    if created:
        app_changed.send(App, app=app)
    return app


@transaction.atomic
def update_app(app: App, changes: dict[str, Any], *, actor: Actor) -> None:
    """The keys of `changes` are the model's field names."""
    if App.objects.exclude(id=app.id).filter(hosts__overlap=changes.get("hosts", [])).exists():
        raise Conflict("Another app has one of these hosts.", param="hosts")
    for field, value in changes.items():
        setattr(app, field, value)
    app.save(update_fields=list(changes))
    audit.record(actor, "app.updated", app)
    app_changed.send(App, app=app)


@transaction.atomic
def delete_app(app: App, *, actor: Actor) -> None:
    dismiss(app.instances.all())
    audit.record(actor, "app.deleted", app)
    app.delete()


@transaction.atomic
def register_instance(
    app: App, *, address: str, version: str = "", node: Node | None = None, actor: Actor
) -> Instance:
    node = node or Node.objects.filter(is_local=True).first()
    if node and not node.may_serve(app.project):
        raise Invalid("This node is limited to other projects.", param="node_id")
    instance = Instance(app=app, node=node, address=address, version=version)
    set_instance_state(instance, Instance.State.RUNNING)
    audit.record(actor, "instance.registered", instance, project=app.project)
    return instance


@transaction.atomic
def set_instance_state(instance: Instance, state: str) -> None:
    """Saves an instance that is new. An end time that was set beforehand is kept."""
    previous = None if instance._state.adding else instance.state
    ended = state in (Instance.State.STOPPED, Instance.State.REMOVED)
    instance.state = state
    instance.ended_at = (instance.ended_at or timezone.now()) if ended else None
    instance.save(update_fields=None if previous is None else ["state", "ended_at"])
    if state != previous:
        instance_changed.send(Instance, instance=instance, previous_state=previous)


@transaction.atomic
def remove_instance(instance: Instance, *, actor: Actor) -> None:
    dismiss(Instance.objects.filter(id=instance.id))
    audit.record(actor, "instance.removed", instance, project=instance.app.project)
    set_instance_state(instance, Instance.State.REMOVED)
