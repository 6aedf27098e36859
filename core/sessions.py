import re
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from django.db import IntegrityError, transaction
from django.utils import timezone

from core import audit, pids
from core.audit import Actor
from core.dismissals import dismiss
from core.errors import Conflict, Invalid
from core.models import Allocation, Dismissal, Instance, Node, Project, Session
from core.signals import allocation_changed, allocation_moved, name_registering

# Core reads these itself, so their allocations belong to no node.
CLOUD_PROVIDERS = {"e2b"}
# Full or short.
CONTAINER_ID = "[0-9a-f]{12,64}"


def create_session(
    project: Project,
    *,
    mode: str = Session.Mode.HOSTED,
    id: UUID | None = None,
    name: str = "",
    metadata: dict[str, Any] | None = None,
    discovered: bool = False,
) -> Session:
    try:
        with transaction.atomic():
            return project.sessions.create(
                id=id or uuid4(),
                mode=mode,
                environment_id=None if mode == Session.Mode.NONE else uuid4(),
                name=name,
                metadata=metadata or {},
                discovered=discovered,
            )
    except IntegrityError:
        raise Conflict("A session with this id exists.", param="id") from None


@transaction.atomic
def delete_session(session: Session, *, actor: Actor) -> None:
    dismiss(session.allocations.all())
    audit.record(actor, "session.deleted", session)
    session.delete()


def register_allocation(
    session: Session, *, provider_type: str, native_id: str, state: str, node: Node | None = None
) -> Allocation:
    """Attaches compute to a session. If it was discovered first, it moves here with its data."""
    if session.mode != Session.Mode.HOSTED:
        raise Conflict("Only an openai_hosted session has allocations.")
    if provider_type == "process" and pids.parse(native_id) is None:
        raise Invalid("A process's native_id is its pid, such as 4242.", param="native_id")
    if provider_type == "docker":
        # `docker inspect` writes a name with a slash before it.
        native_id = native_id.removeprefix("/") or native_id
    node = None if provider_type in CLOUD_PROVIDERS else node or Node.objects.filter(is_local=True).first()
    if node and not node.may_serve(session.project):
        raise Invalid("This node is limited to other projects.", param="node_id")
    if node and provider_type == "docker" and not re.fullmatch(CONTAINER_ID, native_id):
        name_registering.send(Allocation, node=node, name=native_id)
    return _attach(
        Allocation(session=session, provider_type=provider_type, node=node, native_id=native_id, state=state)
    )


@transaction.atomic
def _attach(allocation: Allocation) -> Allocation:
    session, state = allocation.session, allocation.state
    lock_compute(allocation.provider_type, allocation.node)
    known = _find(allocation)
    if isinstance(known, Instance):
        raise Conflict("This container is an instance of an app.", param="native_id")
    Dismissal.objects.filter(
        provider_type=allocation.provider_type, node=allocation.node, native_id=allocation.native_id
    ).delete()
    if known:
        _take_over(allocation := known, session)
    set_allocation_state(allocation, state)
    return allocation


def lock_compute(provider_type: str, node: Node | None) -> None:
    """Until the transaction ends. Registration and discovery take it, so they never both add one thing."""
    with transaction.get_connection().cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"{provider_type} {node and node.id}"])


def may_mean(registered: Allocation, ended_at: datetime | None) -> bool:
    """Whether the name that was registered means the container that holds it, which ended then, if at all.

    A stopped container keeps its name until it is removed, usually just before the next one is made.
    """
    if ended_at is None or registered.state in Allocation.ENDED:
        return True
    to_come = registered.state == Allocation.State.CREATING
    return ended_at >= (registered if to_come else registered.session).created_at


def _find(new: Allocation) -> Allocation | Instance | None:
    """People know a container by its short id or its name as often as by its full id."""
    given, scope = new.native_id, {"provider_type": new.provider_type, "node": new.node}

    def having(**conditions: str) -> list[Any]:
        # Locked, so that none is deleted before it has moved.
        kinds = (model.objects.select_for_update(no_key=True) for model in (Allocation, Instance))
        return [row for rows in kinds for row in rows.filter(**scope, **conditions).order_by("created_at")]

    shortened = new.provider_type == "docker" and re.fullmatch(CONTAINER_ID, given)
    found = having(native_id=given) or (shortened and having(native_id__startswith=given))
    if not found and new.provider_type in ("docker", "microsandbox"):
        found = [holder for holder in having(name=given) if _answers_to_name(holder, new)]
    return found[-1] if found else None


def _answers_to_name(holder: Allocation | Instance, new: Allocation) -> bool:
    if holder.evidence.get("removed") or holder.state in (Allocation.State.RELEASED, Instance.State.REMOVED):
        return False
    if isinstance(holder, Allocation) and not holder.discovered:
        # Its state is its owner's word, which may lag.
        return not (holder.ended_at or holder.evidence.get("finished_at"))
    return may_mean(new, holder.ended_at)


def _take_over(allocation: Allocation, session: Session) -> None:
    if not allocation.discovered:
        raise Conflict("This compute is already registered.", param="native_id")
    if allocation.claimed_session.lower() not in ("", str(session.id)):
        raise Conflict("This compute is labelled with another session.", param="native_id")
    source = allocation.session
    allocation.session, allocation.discovered = session, False
    allocation.save(update_fields=["session", "discovered"])
    if source != session:
        # Waits for whoever is writing to either, and keeps the next away: all the data must move.
        list(Session.objects.select_for_update().filter(id__in=[source.id, session.id]).values("id"))
        allocation_moved.send(Allocation, allocation=allocation, source=source)
        if source.discovered and not source.allocations.exists():
            source.delete()


@transaction.atomic
def set_allocation_state(allocation: Allocation, state: str) -> None:
    """Saves an allocation that is new. An end time that was set beforehand is kept."""
    previous = None if allocation._state.adding else allocation.state
    allocation.state = state
    allocation.ended_at = (allocation.ended_at or timezone.now()) if state in Allocation.ENDED else None
    allocation.save(update_fields=None if previous is None else ["state", "ended_at"])
    if state != previous:
        allocation_changed.send(Allocation, allocation=allocation, previous_state=previous)


@transaction.atomic
def delete_allocation(allocation: Allocation, *, actor: Actor) -> None:
    dismiss(Allocation.objects.filter(id=allocation.id))
    audit.record(actor, "allocation.deleted", allocation, project=allocation.session.project)
    allocation.delete()
