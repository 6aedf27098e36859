"""What sessions and instances are doing now, read from their providers. Reading stores nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Case, QuerySet, When

from core.errors import ApiError
from core.models import Allocation, Instance, Session
from core.models.compute import Compute
from telemetry.providers import reading
from telemetry.providers.interface import Inconsistency, Measurement, Outcome, Reason

State = Allocation.State
LIFECYCLE: dict[str, str] = {
    State.CREATING: "pending",
    State.RUNNING: "active",
    State.SUSPENDED: "sleeping",
    **dict.fromkeys([State.QUIESCING, State.SUSPENDING, State.RESUMING, State.WAKING], "transitioning"),
    **dict.fromkeys(Allocation.ENDED, "stopped"),
}
KINDS: dict[str, str] = {
    Session.Mode.HOSTED: "managed_allocation",
    Session.Mode.SELF_HOSTED: "self_hosted_connection",
    Session.Mode.NONE: "none",
}


@dataclass(slots=True)
class Observation:
    owner: Session | Instance
    compute: Compute | None
    outcome: Outcome
    resolved_ms: int
    # Empty when no provider was read.
    provider_type: str = ""

    @property
    def measurement(self) -> Measurement | None:
        return self.outcome if isinstance(self.outcome, Measurement) else None

    @property
    def lifecycle_state(self) -> str | None:
        if isinstance(self.compute, Allocation):
            return LIFECYCLE.get(self.compute.state)
        return "pending" if getattr(self.owner, "mode", None) == Session.Mode.HOSTED else None

    def on_core_clock(self, provider_ns: int) -> int:
        """A time in the measurement, moved to Core's clock and never later than the sample or its receipt."""
        assert isinstance(self.outcome, Measurement)
        moved = min(provider_ns, self.outcome.observed_ns) - self.outcome.clock_offset_ns
        return max(0, min(moved, self.resolved_ms * 10**6))


def current_allocations(allocations: QuerySet[Allocation]) -> QuerySet[Allocation]:
    """One for each session: its newest that has not ended, or else its newest."""
    ended = Case(When(state__in=Allocation.ENDED, then=1), default=0)
    return allocations.order_by("session_id", ended, "-created_at", "-id").distinct("session_id")


def observe(
    owners: Sequence[Session | Instance], seconds: float, *, sampling: bool = False
) -> list[Observation]:
    """One observation for each, in order. An inconsistent one is an outcome here, not an exception."""
    hosted = [owner.id for owner in owners if getattr(owner, "mode", None) == Session.Mode.HOSTED]
    allocations = current_allocations(Allocation.objects.filter(session_id__in=hosted)).defer("evidence")
    computes: dict[UUID, Compute] = {allocation.session_id: allocation for allocation in allocations}

    observations, unread, now = [], [], reading.now_ms()
    for owner in owners:
        compute = owner if isinstance(owner, Instance) else computes.get(owner.id)
        known = _instance_outcome(owner) if isinstance(owner, Instance) else _session_outcome(owner, compute)
        observations.append(Observation(owner, compute, known or Reason.UNAVAILABLE, now))
        if known is None and compute:
            unread.append((observations[-1], compute))

    answers = reading.read([compute for _, compute in unread], seconds=seconds, sampling=sampling)
    for observation, compute in unread:
        observation.outcome, observation.resolved_ms = answers[compute.id]
        if observation.outcome is not Reason.NOT_CONFIGURED:
            observation.provider_type = compute.provider_type
        if (measured := observation.measurement) and _disowned(compute, measured.claimed_session):
            observation.outcome = Inconsistency.OWNERSHIP
    return observations


def has_valid_identity(session: Session) -> bool:
    return session.mode in KINDS and (session.environment_id is None) == (session.mode == Session.Mode.NONE)


def _session_outcome(session: Session, allocation: Any) -> Outcome | None:
    """What Core's own records decide. None when the provider has to be asked."""
    if not has_valid_identity(session):
        return Inconsistency.IDENTITY
    if session.mode != Session.Mode.HOSTED:
        return Reason.NOT_OBSERVABLE
    if allocation is None or allocation.state == State.CREATING:
        return Reason.PENDING
    if allocation.state in Allocation.ENDED:
        return Reason.NOT_RUNNING
    if allocation.state not in LIFECYCLE or not allocation.native_id or not allocation.provider_type:
        return Inconsistency.IDENTITY
    return Inconsistency.OWNERSHIP if _disowned(allocation, allocation.claimed_session) else None


def _instance_outcome(instance: Instance) -> Outcome | None:
    if not instance.native_id:
        return Reason.NOT_CONFIGURED
    return None if instance.state == Instance.State.RUNNING else Reason.NOT_RUNNING


def _disowned(compute: Compute, claim: str) -> bool:
    """Discovery gives compute a new session when the one that it claims is taken, so that is no mismatch."""
    if not claim or not isinstance(compute, Allocation) or compute.discovered:
        return False
    return claim.strip().lower() != str(compute.session_id)


def as_resource(observation: Observation, *, disk: bool = False) -> dict[str, Any]:
    """A session's observation as the API gives it. Clients reject any other set of keys."""
    session, allocation, outcome = observation.owner, observation.compute, observation.outcome
    assert isinstance(session, Session)
    if isinstance(outcome, Inconsistency):
        raise ApiError(f"Session {session.id} cannot be observed. {outcome}")
    resolved_at = observation.resolved_ms // 1000
    resource = {
        "id": session.id,
        "object": "agent.runtime_observation",
        "session_id": session.id,
        "environment_id": session.environment_id,
        "mode": session.mode,
        "provider_type": observation.provider_type or None,
        "instance": {
            "kind": KINDS[session.mode],
            "allocation_id": allocation.id if allocation else None,
            "device_id": None,
            "connection_generation": None,
        },
        "lifecycle_state": observation.lifecycle_state,
        "status": "unsupported" if outcome is Reason.NOT_OBSERVABLE else "unavailable",
        "reason": outcome,
        "allocation_created_at": min(int(allocation.created_at.timestamp()), resolved_at)
        if allocation
        else None,
        "resolved_at": resolved_at,
        **dict.fromkeys(["observed_at", "started_at", "cpu", "memory", "disk"]),
    }
    if isinstance(outcome, Measurement):
        resource |= {
            "status": "observed",
            "reason": None,
            "observed_at": observation.on_core_clock(outcome.observed_ns) // 10**9,
            "started_at": observation.on_core_clock(outcome.started_ns) // 10**9,
            "cpu": _unless_empty(
                usage_seconds_total=outcome.cpu_seconds,
                capacity_cores=outcome.capacity_cores,
                usage_cores=None,
                utilization_ratio=outcome.cpu_ratio,
            ),
            "memory": _unless_empty(usage_bytes=outcome.memory_bytes, limit_bytes=outcome.memory_limit_bytes),
            "disk": _unless_empty(usage_bytes=outcome.disk_bytes, limit_bytes=outcome.disk_limit_bytes),
        }
    if not disk:
        del resource["disk"]
    return resource


def _unless_empty(**figures: float | None) -> dict[str, float | None] | None:
    return figures if any(figure is not None for figure in figures.values()) else None
