from django.db import IntegrityError, transaction

from core import audit, keys
from core.audit import Actor
from core.dismissals import dismiss
from core.errors import Conflict
from core.models import Account, Allocation, Instance, Project


def default_project() -> Project:
    return Project.objects.select_related("account__plan").get(name=Project.DEFAULT)


@transaction.atomic
def create_project(name: str, *, account: Account | None = None, actor: Actor) -> Project:
    """With no account given, the project gets one of its own."""
    try:
        project = Project.objects.create(name=name, account=account or Account.objects.create(name=name))
    except IntegrityError:
        raise Conflict("A project with this name exists.", param="name") from None
    audit.record(actor, "project.created", project)
    return project


@transaction.atomic
def delete_project(project: Project, *, actor: Actor) -> None:
    if project.name == Project.DEFAULT:
        raise Conflict("The default project takes discovered containers, so it cannot be deleted.")
    for key in keys.live_keys(project):
        keys.revoke_key(key, actor=actor)
    dismiss(Allocation.objects.filter(session__project=project))
    dismiss(Instance.objects.filter(app__project=project))
    audit.record(actor, "project.deleted", project)
    project.delete()
