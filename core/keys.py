import hashlib
import hmac
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import QuerySet
from django.utils import timezone

from core import audit, sql
from core.audit import Actor
from core.home import new_key
from core.models import Key, Node, Project, Session
from core.signals import key_revoked

# Every request runs this, and the ORM takes longer to write it than PostgreSQL to answer it.
_FIND = f"""
    SELECT {sql.columns(Key, "key")}, {sql.columns(Project, "project")}, more.*
    FROM core_key key JOIN core_project project ON project.id = key.project_id
    LEFT JOIN LATERAL ({{}}) more ON true
    WHERE key.digest = %(digest)s AND key.revoked_at IS NULL
"""
_NOTHING = sql.Statement("SELECT", {})


def digest(secret: str) -> str:
    """Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_core_key(secret: str) -> bool:
    return hmac.compare_digest(digest(secret), digest(settings.CORE_KEY))


def find_key(secret: str) -> Key | None:
    """With its project."""
    return find_key_and(secret, _NOTHING)[0]


def find_key_and(secret: str, more: sql.Statement) -> tuple[Key | None, tuple[Any, ...]]:
    """Also one row of a query that refers to `key`, or nulls. It saves a busy route a round trip."""
    if not (found := sql.rows(_FIND.format(more.query), {"digest": digest(secret), **more.parameters})):
        return None, ()
    own = len(Key._meta.concrete_fields)
    both = own + len(Project._meta.concrete_fields)
    key = Key.from_db(DEFAULT_DB_ALIAS, (), found[0][:own])
    key.project = Project.from_db(DEFAULT_DB_ALIAS, (), found[0][own:both])
    return key, found[0][both:]


def live_keys(project: Project) -> QuerySet[Key]:
    """The keys that an operator issued and has not revoked. Sessions' tokens are not among them."""
    return project.keys.filter(revoked_at=None, session=None)


def find_node(secret: str) -> Node | None:
    return Node.objects.filter(digest=digest(secret), removed_at=None).first()


@transaction.atomic
def issue_key(
    project: Project,
    *,
    name: str,
    scopes: Iterable[str],
    user_id: str = "owner",
    session: Session | None = None,
    actor: Actor,
) -> tuple[Key, str]:
    """Also returns the secret, which is not stored."""
    secret = new_key("proj")
    key = project.keys.create(
        name=name, scopes=list(dict.fromkeys(scopes)), user_id=user_id, session=session, digest=digest(secret)
    )
    audit.record(actor, "key.issued", key)
    return key, secret


@transaction.atomic
def revoke_key(key: Key, *, actor: Actor) -> None:
    key.revoked_at = timezone.now()
    key.save(update_fields=["revoked_at"])
    audit.record(actor, "key.revoked", key)
    key_revoked.send(Key, key=key)
