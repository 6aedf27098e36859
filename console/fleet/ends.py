"""How an end is worded, and which ends count as failures."""

from dataclasses import dataclass
from signal import Signals

from django.db.models import Q

from diagnostics.reports.endings import SIGNAL_BASE, Cause
from diagnostics.reports.models import Milestone

# Signals that a program brings on itself. Any other was sent by someone who wanted it to end.
CRASHES = [
    SIGNAL_BASE + number
    for number in (Signals.SIGILL, Signals.SIGABRT, Signals.SIGBUS, Signals.SIGFPE, Signals.SIGSEGV)
]
OOM_KILLED = Q(event=Milestone.ENDED, cause=Cause.OOM_KILLED)
FAILED = Q(event=Milestone.ENDED) & (
    Q(cause=Cause.EXITED) & ~Q(exit_code=0) | Q(cause=Cause.SIGNALLED, exit_code__in=CRASHES)
)


@dataclass(frozen=True)
class Status:
    label: str
    tone: str = "neutral"
    explanation: str = ""


def end_status(cause: str, exit_code: int | None) -> Status:
    """The explanation finishes a sentence that starts with its name."""
    match cause:
        case Cause.OOM_KILLED:
            return Status("OOM killed", "bad", "was killed for lack of memory")
        case Cause.EXITED if exit_code == 0:
            return Status("Finished", "neutral", "finished")
        case Cause.EXITED:
            return Status(f"Exited {exit_code}", "warn", f"exited with code {exit_code}")
        case Cause.SIGNALLED if exit_code in CRASHES:
            return Status("Crashed", "warn", f"crashed with exit code {exit_code}")
        case Cause.SIGNALLED:
            return Status("Signalled", "neutral", "was ended by a signal")
        case Cause.STOPPED:
            return Status("Stopped", "neutral", "was stopped")
        case Cause.NODE_LOST:
            return Status("Node lost", "warn", "was lost with its node")
    return Status("Ended", "neutral", "ended for an unknown reason")
