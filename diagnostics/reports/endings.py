"""Why some compute ended, judged from what its provider said."""

import signal
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from django.utils import timezone

from core import evidence
from core.evidence import Evidence
from core.models import Allocation, Instance
from core.models.compute import HEARTBEAT_TIMEOUT
from diagnostics.reports.models import Milestone
from telemetry.providers.nodes import clock_offset

Compute = Allocation | Instance

# A shell, and Docker, report death by signal N as exit code 128 + N.
SIGNAL_BASE = 128
SIGKILL, SIGTERM, HIGHEST_SIGNAL = 9, 15, 31
# An OOM kill this close to the end is the one that ended it. Freeing much memory takes the kernel a while.
FATAL_OOM_SECONDS = 3
# How long a program may take to shut down and still be said to have ended because of a signal.
SHUTDOWN_SECONDS = 30
# SIGINT, SIGQUIT, SIGKILL and SIGTERM. Programs carry on after most others that they catch.
ENDING_SIGNALS = (2, 3, SIGKILL, SIGTERM)


class Cause(StrEnum):
    OOM_KILLED = "oom_killed"
    EXITED = "exited"
    SIGNALLED = "signalled"
    STOPPED = "stopped"
    NODE_LOST = "node_lost"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class End:
    cause: Cause
    exit_code: int | None
    at: datetime
    signal: int | None
    # Sentences that say how the cause is known.
    evidence: list[str]


def end_of(compute: Compute) -> End | None:
    """None while it lives. `node_lost` is withdrawn if the node comes back."""
    facts, node = evidence.load(compute.evidence), compute.node
    if facts.finished_at is not None or facts.exit_code is not None or facts.removed:
        return _judged(compute, facts)
    if node and node.last_seen_at and compute.state != Allocation.State.CREATING:
        removed = node.removed_at and compute.ended_at and compute.ended_at >= node.removed_at
        silent = compute.created_at < node.last_seen_at + HEARTBEAT_TIMEOUT < timezone.now()
        if removed or (silent and compute.ended_at is None):
            said = "Its node was removed." if removed else "Its node has stopped reporting."
            return End(Cause.NODE_LOST, None, node.last_seen_at, None, [said, "It may still run there."])
    if compute.ended_at:
        said = "It was marked as ended, but its provider gave no word of how."
        return End(Cause.UNKNOWN, None, compute.ended_at, None, [said])
    return None


def previous_end_of(compute: Compute) -> End | None:
    """How the run before the present one ended, for something that was restarted."""
    earlier = evidence.load(compute.evidence).previous
    return _judged(compute, earlier) if earlier and earlier.finished_at else None


def children_killed(facts: Evidence, end: End | None) -> int:
    """OOM kills that the sandbox lived through."""
    if end and end.cause is Cause.OOM_KILLED:
        return max(0, facts.oom_events - max(1, len(_fatal_ooms(facts))))
    return facts.oom_events or int(bool(facts.oom_killed))


def on_core_clock(compute: Compute, moment: float | None) -> datetime | None:
    """None for a time that is unknown or absurd."""
    if moment is None or not 10**6 < moment < 10**11:
        return None
    return min(datetime.fromtimestamp(moment - clock_offset(compute.node), UTC), timezone.now())


def _judged(compute: Compute, facts: Evidence) -> End:
    cause, number, said = _cause(facts, reports_signals=compute.provider_type == "process")
    if facts.exit_code == SIGNAL_BASE + SIGKILL and cause is Cause.SIGNALLED and not facts.kills:
        said.append("No OOM kill was reported at that time, and exit code 137 alone does not prove one.")
    if facts.exit_code is not None and not facts.end_witnessed:
        said.append("No node was watching when it ended, so a request to stop it would have gone unseen.")
    # Docker can stamp a brief container's start after its end.
    finished = facts.finished_at and max(facts.finished_at, facts.started_at or 0)
    at = on_core_clock(compute, finished) or compute.ended_at or _noticed(compute, facts)
    return End(cause, facts.exit_code, at, number, said)


def _cause(facts: Evidence, *, reports_signals: bool) -> tuple[Cause, int | None, list[str]]:
    code, finished = facts.exit_code, facts.finished_at or 0
    by_code = code - SIGNAL_BASE if code and SIGNAL_BASE < code <= SIGNAL_BASE + HIGHEST_SIGNAL else None
    exited = [] if code is None else [f"Its exit code was {code}."]
    sent = [kill for kill in facts.kills if finished - kill.at <= SHUTDOWN_SECONDS and kill.signal]
    forced = any(kill.signal == SIGKILL for kill in sent)

    if facts.oom_killed and by_code == SIGKILL and not forced and (_fatal_ooms(facts) or not facts.oom_times):
        return Cause.OOM_KILLED, SIGKILL, ["The kernel killed it for lack of memory.", *exited]
    if facts.stopped_at is not None or (forced and any(kill.signal == SIGTERM for kill in sent)):
        said = "It was asked to stop" + (", and was killed when it did not." if forced else ".")
        return Cause.STOPPED, by_code, [said, *exited]
    if ending := [kill.signal for kill in sent if kill.signal == by_code or kill.signal in ENDING_SIGNALS]:
        return Cause.SIGNALLED, ending[-1], [f"It got {_signal_name(ending[-1] or 0)}.", *exited]
    if facts.crashed:
        return Cause.UNKNOWN, None, ["Its provider's runtime failed.", *exited]
    if code is None:
        return Cause.UNKNOWN, None, ["It is gone, and its provider gave no exit code."]
    if by_code and not reports_signals:
        return (
            Cause.SIGNALLED,
            by_code,
            [f"Its exit code was {code}, which stands for {_signal_name(by_code)}."],
        )
    return Cause.EXITED, None, [f"It exited with code {code}."]


def _fatal_ooms(facts: Evidence) -> list[float]:
    return [at for at in facts.oom_times if at >= (facts.finished_at or 0) - FATAL_OOM_SECONDS]


def _noticed(compute: Compute, facts: Evidence) -> datetime:
    """When Core heard of an end that came with no time."""
    noted = Milestone.objects.filter(compute_id=compute.id, event=Milestone.ENDED, key=str(facts.started_at))
    return noted.values_list("at", flat=True).first() or timezone.now()


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
