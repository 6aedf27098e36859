"""Opens and ends the sessions of watched commands."""

import time
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from core import evidence, keys
from core.audit import SYSTEM, Actor
from core.errors import Conflict
from core.evidence import Evidence, Kill
from core.models import Allocation, Key, Node, Project, Session
from core.sessions import create_session, set_allocation_state
from telemetry.link.calls import LinkError, ask
from telemetry.node import protocol

PROVIDER = "process"
MARK = {"started_by": "sandscope run"}
NOT_RECORDED = "A terminal's screen is stored only with `sandscope run --record`."
# What a command left running, or had still to flush, may write for this long after its end.
TOKEN_GRACE = timedelta(hours=1)
MAX_AGE_SECONDS = 30


def runs() -> QuerySet[Allocation]:
    return Allocation.objects.filter(provider_type=PROVIDER, session__metadata__contains=MARK)


@transaction.atomic
def open_run(
    project: Project,
    *,
    name: str,
    machine_id: str,
    native_id: str,
    started_at: float,
    output_stored: bool,
    user_id: str,
    actor: Actor,
) -> tuple[Session, str]:
    """Also returns the session's token."""
    session = create_session(project, name=name, metadata=MARK, discovered=True)
    allocation = Allocation(
        session=session,
        provider_type=PROVIDER,
        node=_reader_of(project, machine_id, native_id),
        native_id=native_id,
        name=name,
        evidence=evidence.dump(Evidence(started_at=started_at)),
        log_problem="" if output_stored else NOT_RECORDED,
    )
    try:
        set_allocation_state(allocation, Allocation.State.RUNNING)
    except IntegrityError:
        raise Conflict("This process is already watched.", param="native_id") from None
    scopes = [Key.Scope.WRITE]
    _, token = keys.issue_key(
        project, name="sandscope run", scopes=scopes, user_id=user_id, session=session, actor=actor
    )
    return session, token


def _reader_of(project: Project, machine_id: str, native_id: str) -> Node | None:
    """The caller says which process is read, so this keeps a key from watching other people's.

    It must know a machine id that no route gives out, the node must serve its project, and the process
    must be new. The node reads only a process that did start at the time in its id.
    """
    started = float(native_id.partition(":")[2])
    for node in Node.objects.filter(machine_id=machine_id, removed_at=None).order_by("-last_seen_at"):
        age = time.time() + (node.clock_skew_seconds or 0) - started
        if node.may_serve(project) and age < MAX_AGE_SECONDS:
            return node
    return None


@transaction.atomic
def end_run(
    allocation: Allocation,
    *,
    exit_code: int | None = None,
    signal: int | None = None,
    at: float | None = None,
) -> None:
    """With no exit code, nobody saw it end. The first exit code that is reported stays."""
    allocation.refresh_from_db(from_queryset=Allocation.objects.select_for_update(no_key=True))
    facts = evidence.load(allocation.evidence)
    if not facts.end_witnessed:
        facts.exit_code, facts.finished_at, facts.removed = exit_code, at, True
        facts.end_witnessed = exit_code is not None
        facts.kills = [Kill(signal, at)] if signal and at else []
        allocation.evidence = evidence.dump(facts)
        allocation.save(update_fields=["evidence"])
    set_allocation_state(allocation, Allocation.State.RELEASED)


def end_abandoned_runs() -> None:
    """Ends those whose process is gone, though `sandscope run` was killed or could not say so."""
    watched = runs().filter(state=Allocation.State.RUNNING).exclude(node=None)
    for node_id in watched.values_list("node_id", flat=True).distinct():
        allocations = list(watched.filter(node_id=node_id))
        targets = [protocol.Target(PROVIDER, allocation.native_id) for allocation in allocations]
        try:
            results = ask(node_id, "read", protocol.Read(targets), protocol.Results)
        except LinkError:
            continue
        for allocation, result in zip(allocations, results, strict=True):
            if result == "runtime_not_running":
                end_run(allocation)


def revoke_spent_tokens() -> None:
    ended = runs().filter(ended_at__lt=timezone.now() - TOKEN_GRACE)
    for token in Key.objects.filter(revoked_at=None, session__in=ended.values("session_id")):
        keys.revoke_key(token, actor=SYSTEM)
