"""The Console's users. An administrator may change things; anyone else only reads."""

from django.contrib.auth.models import Permission, User
from django.db import IntegrityError, transaction

from core import audit, setup
from core.audit import CORE_KEY_HOLDER, Actor
from core.errors import Conflict


@transaction.atomic
def add_operator(username: str, *, administrator: bool, actor: Actor) -> tuple[User, str]:
    """Also returns their first password. Any operator may read the audit log in the Django admin."""
    taken = Conflict("This name is taken.", param="username")
    # The audit log names operators, so none may pass for another, or for the Core key.
    if username.lower() == CORE_KEY_HOLDER.id or User.objects.filter(username__iexact=username).exists():
        raise taken
    password = setup.new_password()
    try:
        user = User.objects.create_user(
            username, password=password, is_staff=True, is_superuser=administrator
        )
    except IntegrityError:
        raise taken from None
    user.user_permissions.add(Permission.objects.get(codename="view_auditentry"))
    audit.record(actor, "operator.added", user)
    return user, password


@transaction.atomic
def set_role(user: User, *, administrator: bool, actor: Actor) -> None:
    _protect(user, actor)
    user.is_superuser = administrator
    user.save(update_fields=["is_superuser"])
    audit.record(actor, "operator.promoted" if administrator else "operator.demoted", user)


@transaction.atomic
def reset_password(user: User, *, actor: Actor) -> str:
    """Signs them out everywhere."""
    _protect(user, actor)
    setup.set_password(user, password := setup.new_password(), actor=actor)
    return password


@transaction.atomic
def remove_operator(user: User, *, actor: Actor) -> None:
    _protect(user, actor)
    audit.record(actor, "operator.removed", user)
    user.delete()


def _protect(user: User, actor: Actor) -> None:
    """So that there is always a way in."""
    if user.username in (setup.ADMIN, actor.id):
        raise Conflict(f"You cannot do this to yourself, or to {setup.ADMIN}.")
