"""Turns what a provider shows into sessions and app instances, and keeps those current."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction
from django.db.models import Q, QuerySet
from django.dispatch import Signal
from django.utils import timezone

from core import evidence, sightings
from core.applications import ensure_app, set_instance_state
from core.errors import Conflict
from core.evidence import Evidence
from core.models import Allocation, App, Dismissal, Instance, Node, Notice, Project, Session
from core.projects import default_project
from core.sessions import create_session, lock_compute, may_mean, set_allocation_state
from core.sightings import ENDED, Sighting, Verdict
from core.signals import app_changed, sessions_expiring

# compute: Allocation | Instance, previous: Evidence. Sent in the transaction, after any change of state.
# It is the only word of the end of a registered allocation, whose state is its owner's to keep.
evidence_recorded = Signal()

# How it ended is itself data, kept for as long as samples are.
ENDED_KEPT = timedelta(days=7)
EXPIRED_AT_ONCE = 500
SHORT_ID_LENGTH = 12
ALLOCATION_STATES = {
    "created": Allocation.State.CREATING,
    "running": Allocation.State.RUNNING,
    "paused": Allocation.State.SUSPENDED,
    "stopped": Allocation.State.CLEANUP_PENDING,
    "removed": Allocation.State.RELEASED,
}

Compute = Allocation | Instance


@transaction.atomic
def apply(
    provider_type: str, node: Node | None, seen: Sequence[Sighting], *, present: Collection[str] | None = None
) -> list[Verdict | None]:
    """Says what each sighting is, or None. Applying the same ones again changes nothing.

    `present`, if given, holds the native id of all that exists, so the rest is recorded as gone.
    """
    lock_compute(provider_type, node)
    scope = _Scope(provider_type, node)
    seen = [_storable(sighting) for sighting in seen]
    known = scope.known(seen)
    dismissed = scope.dismissed(seen, known)
    verdicts: list[Verdict | None] = []
    for sighting in seen:
        compute = known.get(sighting.native_id)
        # A removed instance keeps its row, for its lines' sake.
        if sighting.native_id in dismissed and not isinstance(compute, Allocation):
            compute = None
        elif compute:
            _update(compute, sighting)
        elif _is_discovered(sighting):
            compute = known[sighting.native_id] = scope.create(sighting)
            _update(compute, sighting)
        verdicts.append(_verdict(compute) if compute else None)
    if present is not None:
        scope.end_absent(set(present))
    return verdicts


class _Scope:
    """The compute of one provider on one node. A node can touch nothing else."""

    def __init__(self, provider_type: str, node: Node | None) -> None:
        self.node = node
        self.where: dict[str, Any] = {"provider_type": provider_type, "node": node}
        self.allocations = Allocation.objects.filter(**self.where).select_related("session")
        self.instances = Instance.objects.filter(**self.where).select_related("app")

    def known(self, seen: Sequence[Sighting]) -> dict[str, Compute]:
        ids = {sighting.native_id for sighting in seen}
        rows: list[Compute] = [
            *_locked(self.allocations.filter(native_id__in=ids)),
            *_locked(self.instances.filter(native_id__in=ids)),
        ]
        known = {row.native_id: row for row in rows}
        self._bind_registered(seen, known)
        return known

    def _bind_registered(self, seen: Sequence[Sighting], known: dict[str, Compute]) -> None:
        """What was registered by its name or short id takes the full id, once and for all."""
        free = {id for id, row in known.items() if isinstance(row, Allocation) and row.discovered}
        aliases = _aliases([each for each in seen if each.native_id not in known])
        # One that was passed over because it had stopped may run again under that name.
        aliases |= {each.name: each for each in seen if each.native_id in free and each.state == "running"}
        waiting = self.allocations.filter(native_id__in=aliases, discovered=False)
        for allocation in _locked(waiting.exclude(state=Allocation.State.RELEASED)):
            sighting = aliases[allocation.native_id]
            id, told = sighting.native_id, sighting.evidence or Evidence()
            ended_at = _by_our_clock(allocation, told.finished_at) if sighting.state in ENDED else None
            if allocation.native_id == sighting.name and not may_mean(allocation, ended_at):
                continue
            if id in free:
                free.remove(id)
                _set_aside(known.pop(id))
            if id not in known:
                allocation.native_id, known[id] = id, allocation
                allocation.save(update_fields=["native_id"])

    def dismissed(self, seen: Sequence[Sighting], known: Collection[str]) -> set[str]:
        unknown = [sighting for sighting in seen if sighting.native_id not in known]
        aliases = {alias: sighting.native_id for alias, sighting in _aliases(unknown).items()}
        aliases |= {sighting.native_id: sighting.native_id for sighting in seen}
        found = set(Dismissal.objects.filter(**self.where, native_id__in=aliases).values_list("native_id"))
        for (alias,) in found:
            # A name must not hide the next container that is given it.
            if aliases[alias] != alias:
                Dismissal.objects.filter(**self.where, native_id=alias).delete()
                Dismissal.objects.get_or_create(**self.where, native_id=aliases[alias])
        return {aliases[alias] for (alias,) in found}

    def create(self, sighting: Sighting) -> Compute:
        """It is not saved until it is given a state."""
        labels, fields = sighting.labels, {**self.where, "native_id": sighting.native_id}
        project, trouble = self._project(labels.get(sightings.PROJECT, ""))
        if name := _app_name(labels):
            self._notify(sighting, trouble)
            served = _is_in_its_place(project, self.node, labels)
            return Instance(
                **fields,
                app=ensure_app(project, name),
                version=labels.get(sightings.VERSION, ""),
                address=sighting.address if served else "",
                managed=served and sightings.is_set(labels, sightings.MANAGED),
            )
        session, claimed = None, sightings.claimed_session(labels)
        if not trouble and labels.get(sightings.SESSION) and not claimed:
            trouble = f"the session id {labels[sightings.SESSION]!r}, which is not a UUID"
        if not trouble:
            try:
                id = UUID(claimed) if claimed else None
                session = create_session(project, id=id, name=sighting.name, discovered=True)
            except Conflict:
                trouble = f"the session id {claimed}, which is taken"
        session = session or create_session(default_project(), name=sighting.name, discovered=True)
        self._notify(sighting, trouble, session)
        return Allocation(**fields, session=session, discovered=True)

    def _project(self, name: str) -> tuple[Project, str]:
        if not name:
            return default_project(), ""
        project = Project.objects.filter(name=name).first()
        if project is None:
            return default_project(), f"the project {name!r}, which does not exist"
        if self.node and not self.node.may_serve(project):
            return default_project(), f"the project {name!r}, which its node may not serve"
        return project, ""

    def _notify(self, sighting: Sighting, trouble: str, session: Session | None = None) -> None:
        if trouble:
            place = self.node.name if self.node else self.where["provider_type"]
            message = (
                f"{sighting.name or 'A sandbox'} on {place} is labelled with {trouble}, "
                f"so it was put in the project {Project.DEFAULT}{' under a new id' if session else ''}."
            )
            Notice.objects.get_or_create(
                subject=f"discovery {self.node and self.node.id} {sighting.native_id}",
                defaults={"message": message, "session": session},
            )

    def end_absent(self, present: set[str]) -> None:
        # A registered allocation that was never seen may name something that is still to come.
        once_seen = Q(discovered=True) | Q(evidence__removed=False)
        for rows in (
            self.allocations.filter(once_seen).exclude(state=Allocation.State.RELEASED),
            self.instances.exclude(state=Instance.State.REMOVED).exclude(native_id=""),
        ):
            gone = [id for id, native_id in rows.values_list("id", "native_id") if native_id not in present]
            for compute in _locked(rows.filter(id__in=gone)):
                last = msgspec.structs.replace(evidence.load(compute.evidence), removed=True)
                _record(compute, "removed", last)


def _locked(rows: QuerySet) -> QuerySet:
    """So that none is deleted between being read and being saved."""
    return rows.select_for_update(of=["self"], no_key=True)


def _storable(sighting: Sighting) -> Sighting:
    def fit(text: str) -> str:
        return re.sub("[\0\ud800-\udfff]", "\ufffd", text.strip()[:255])

    return msgspec.structs.replace(
        sighting,
        native_id=fit(sighting.native_id),
        name=fit(sighting.name),
        address=fit(sighting.address),
        labels={name: fit(value) for name, value in sighting.labels.items()},
    )


def _aliases(seen: Sequence[Sighting]) -> dict[str, Sighting]:
    """The latest sighting for each other way to name what was seen."""

    def recency(sighting: Sighting) -> tuple[bool, float]:
        return sighting.state not in ENDED, (sighting.evidence and sighting.evidence.started_at) or 0

    aliases: dict[str, Sighting] = {}
    # A name passes on when its container is removed, so the last to have it wins.
    for sighting in sorted(seen, key=recency):
        id = sighting.native_id
        if re.fullmatch("[0-9a-f]{64}", id):
            aliases |= {id[:length]: sighting for length in range(SHORT_ID_LENGTH, len(id))}
        if sighting.name:
            aliases[sighting.name] = sighting
    return aliases


def _set_aside(allocation: Any) -> None:
    """Its session keeps the runs so far, and the container's id is free for another allocation."""
    allocation.native_id = f"{allocation.id} was {allocation.native_id}"[:255]
    allocation.save(update_fields=["native_id"])
    set_allocation_state(allocation, Allocation.State.RELEASED)


def _is_discovered(sighting: Sighting) -> bool:
    if (
        not sighting.discover
        or sighting.state == "created"
        or sightings.is_set(sighting.labels, sightings.IGNORE)
    ):
        return False
    # Otherwise a stopped container would come back each time that its session expired.
    finished = sighting.evidence and sighting.evidence.finished_at
    return sighting.state not in ENDED or not finished or finished > (timezone.now() - ENDED_KEPT).timestamp()


def _app_name(labels: dict[str, str]) -> str:
    if labels.get(sightings.APP):
        return labels[sightings.APP]
    project, service = labels.get(sightings.COMPOSE_PROJECT), labels.get(sightings.COMPOSE_SERVICE)
    return f"{project}-{service}" if project and service and labels.get(sightings.COMPOSE_NUMBER) else ""


def _is_in_its_place(project: Project, node: Node | None, labels: dict[str, str]) -> bool:
    """What lands in `default` by mishap must not be sent the requests of an app there."""
    wanted = labels.get(sightings.PROJECT) or Project.DEFAULT
    return project.name == wanted and (node is None or node.may_serve(project))


def _update(compute: Compute, sighting: Sighting) -> None:
    stored = evidence.load(compute.evidence)
    told = sighting.evidence or stored
    # A node that restarts may tell again what is over.
    outdated = sighting.past and (told.started_at or 0) < (stored.started_at or 0)
    if outdated or (stored.removed and stored.end_witnessed):
        return
    _describe(compute, sighting)
    if told.started_at == stored.started_at or (told.started_at is None and sighting.state in ENDED):
        told = _merged(stored, told)
    if sighting.state in ENDED and (compute._state.adding or told.started_at != stored.started_at):
        # It ran, however briefly, and each run's end is a change of state of its own.
        running = Evidence(started_at=told.started_at, memory_limit_bytes=told.memory_limit_bytes)
        if told.started_at is not None or compute._state.adding:
            _record(compute, "running", running)
    _record(compute, sighting.state, told)


def _merged(stored: Evidence, told: Evidence) -> Evidence:
    """A node that lost its state knows less of a run than Core does."""
    unsaid = [
        name for name, blank in msgspec.structs.asdict(Evidence()).items() if getattr(told, name) == blank
    ]
    kept = {name: getattr(stored, name) for name in unsaid}
    # What came back was not removed, and a peak that was measured is not inferred.
    kept.pop("removed", None)
    if told.peak_memory_bytes:
        kept.pop("peak_inferred", None)
    return msgspec.structs.replace(told, **kept)


def _describe(compute: Compute, sighting: Sighting) -> None:
    adding, old_name = compute._state.adding, compute.name
    fields = {"name": sighting.name or compute.name}
    if isinstance(compute, Allocation):
        fields["claimed_session"] = sightings.claimed_session(sighting.labels)
    elif sighting.address not in ("", compute.address):
        served = _is_in_its_place(compute.app.project, compute.node, sighting.labels)
        fields["address"] = sighting.address if served else ""
    changed = [name for name, value in fields.items() if getattr(compute, name) != value]
    for name in changed:
        setattr(compute, name, fields[name])
    if adding or not changed:
        return
    compute.save(update_fields=changed)
    if isinstance(compute, Instance):
        if "address" in changed and compute.state == sighting.state:
            # No change of state will tell the gateway of it.
            app_changed.send(App, app=compute.app)
    else:
        Session.objects.filter(id=compute.session_id, discovered=True, name=old_name).update(
            name=compute.name
        )


def _record(compute: Compute, state: str, told: Evidence) -> None:
    """Saves the evidence first, so that whoever hears of the new state can say why."""
    previous = evidence.load(compute.evidence)
    finished = min(timezone.now(), _by_our_clock(compute, told.finished_at)) if state in ENDED else None
    if news := told != previous:
        compute.evidence = evidence.dump(told)
        if not compute._state.adding:
            compute.save(update_fields=["evidence"])
    if isinstance(compute, Instance):
        state = "stopped" if state == "created" else state
        if compute._state.adding or compute.state != state:
            compute.ended_at = compute.ended_at or finished
            set_instance_state(compute, state)
    elif compute.discovered and compute.state != ALLOCATION_STATES[state]:
        compute.ended_at = compute.ended_at or finished
        set_allocation_state(compute, ALLOCATION_STATES[state])
    if news:
        evidence_recorded.send(type(compute), compute=compute, previous=previous)


def _by_our_clock(compute: Compute, moment: float | None) -> datetime:
    """Now, for a time that is unknown or absurd."""
    if moment is None or not 0 < moment < 10**11:
        return timezone.now()
    skew = compute.node and compute.node.clock_skew_seconds
    return datetime.fromtimestamp(moment - (skew or 0), UTC)


def _verdict(compute: Compute) -> Verdict:
    if isinstance(compute, Allocation):
        project_id = compute.session.project_id
        return Verdict(kind="allocation", id=compute.id, project_id=project_id, session_id=compute.session_id)
    return Verdict(
        kind="instance",
        id=compute.id,
        project_id=compute.app.project_id,
        app_id=compute.app_id,
        app=compute.app.name,
        name=str(compute),
        version=compute.version,
        address=compute.address,
        managed=compute.managed,
    )


def expire_sessions() -> int:
    """Deletes the discovered sessions that ended long ago and have no data left. Returns how many."""
    in_use = Allocation.objects.filter(
        Q(discovered=False) | Q(ended_at=None) | Q(ended_at__gt=timezone.now() - ENDED_KEPT)
    )
    ended = Session.objects.filter(discovered=True, created_at__lt=timezone.now() - ENDED_KEPT).exclude(
        id__in=in_use.values("session_id")
    )
    ids, deleted = list(ended.values_list("id", flat=True)), 0
    for start in range(0, len(ids), EXPIRED_AT_ONCE):
        with transaction.atomic():
            part = ids[start : start + EXPIRED_AT_ONCE]
            # Discovery takes these locks too, so a container that starts again now keeps its session.
            list(_locked(Allocation.objects.filter(session_id__in=part)).values_list("id"))
            sessions = Session.objects.filter(
                id__in=list(ended.filter(id__in=part).values_list("id", flat=True))
            )
            held = {
                id for _, answer in sessions_expiring.send(Session, sessions=sessions) for id in answer or ()
            }
            deleted += sessions.exclude(id__in=held).delete()[1].get(Session._meta.label, 0)
    return deleted
