"""Sessions as the Console lists them: each with its compute, its figures and a word for its state."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q
from django.utils import timezone

from console.fleet.ends import Status, end_status
from core.models import Allocation, Session
from diagnostics.reports.endings import Cause, End, end_of
from telemetry import figures, sampler
from telemetry.models import Figures
from telemetry.observations import LIFECYCLE, current_allocations
from telemetry.providers.interface import Reason

PROVIDERS = {"docker": "Docker", "e2b": "E2B", "microsandbox": "microsandbox", "process": "Process"}
# Why something that should be running has no figures.
REASONS = {
    Reason.NOT_RUNNING: "Its provider says that it is not running.",
    Reason.NOT_CONFIGURED: "Nothing is set up to read its provider.",
    Reason.TIMEOUT: "Its node or provider did not answer in time.",
    Reason.UNAVAILABLE: "Its node or provider has no sample for it.",
}


@dataclass(frozen=True)
class SessionRow:
    session: Session
    allocation: Allocation | None
    figures: Figures | None
    end: End | None

    @property
    def ended(self) -> bool:
        """One that was lost with its node may yet come back."""
        released = self.allocation is not None and self.allocation.state in Allocation.ENDED
        return released or (self.end is not None and self.end.cause != Cause.NODE_LOST)

    @property
    def now(self) -> Figures | None:
        """Its figures, if they still describe the present."""
        return None if self.ended else current(self.figures)

    @property
    def provider(self) -> str:
        return PROVIDERS.get(kind := self.allocation.provider_type, kind) if self.allocation else ""

    @property
    def status(self) -> Status:
        found = self.now
        if found and found.status == Figures.Status.INCONSISTENT:
            return Status("Inconsistent", "bad", found.reason)
        if self.session.mode != Session.Mode.HOSTED:
            return Status("Not hosted", explanation="Only a hosted session has compute to measure.")
        if self.end:
            return end_status(self.end.cause, self.end.exit_code)
        match self.allocation and LIFECYCLE.get(self.allocation.state):
            case "active" if found and found.reason in REASONS:
                return Status("No sample", "warn", REASONS[Reason(found.reason)])
            case "active":
                return Status("Running", "ok")
            case "sleeping":
                return Status("Sleeping", "info")
            case "transitioning" if self.allocation:
                return Status(self.allocation.state.capitalize(), "info")
        return Status("Pending", explanation="It has no running compute yet.")


def fresh_since() -> datetime:
    """Figures from before this are not shown as the present, as happens when the sampler has stopped."""
    return timezone.now() - 2 * sampler.longest_step()


def is_fresh(prefix: str = "figures") -> Q:
    return Q(**{f"{prefix}__sampled_at__gt": fresh_since()})


def current(found: Figures | None) -> Figures | None:
    return found if found and found.sampled_at > fresh_since() else None


def session_rows(sessions: Iterable[Session], *, live: bool = False) -> list[SessionRow]:
    """Live figures can take two seconds, so a page opens with the last sweep's and asks for them after."""
    listed = list(sessions)
    held = current_allocations(Allocation.objects.filter(session__in=listed)).select_related("node")
    allocations = {allocation.session_id: allocation for allocation in held}
    found = figures.stored(listed)
    if live:
        running = [one for one in listed if one.id in allocations and not allocations[one.id].ended_at]
        found |= zip((one.id for one in running), figures.live(running), strict=True)
    ends = {id: end_of(allocation) for id, allocation in allocations.items()}
    return [SessionRow(one, allocations.get(one.id), found.get(one.id), ends.get(one.id)) for one in listed]
