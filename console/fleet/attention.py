"""What the overview leads with: everything that is wrong now, worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.urls import reverse

from console.fleet.nodes import Machine
from console.fleet.sessions import in_state
from core.models import Allocation, Instance, Notice, Session
from telemetry import sampler

# Of each kind, so that a flood of one cannot hide the others.
MOST_OF_A_KIND = 5
TONES = ["bad", "warn", "info"]


@dataclass(frozen=True)
class Concern:
    tone: str
    title: str
    detail: str = ""
    href: str = ""
    at: datetime | None = None
    # Set when an operator can dismiss it.
    notice_id: int | None = None


def concerns(machines: list[Machine]) -> list[Concern]:
    found = [*_sampler(), *_nodes(machines), *_unreadable(), *_notices()]
    return sorted(found, key=lambda concern: TONES.index(concern.tone))


def _sampler() -> Iterator[Concern]:
    if not sampler.is_running():
        yield Concern("bad", "No samples are being taken", "Start Sandscope's worker and beat.")


def _nodes(machines: list[Machine]) -> Iterator[Concern]:
    offline = [machine.node for machine in machines if machine.status.tone == "bad"]
    if len(offline) > MOST_OF_A_KIND:
        yield Concern("bad", f"{len(offline)} nodes are offline", href=reverse("nodes"))
    else:
        for node in offline:
            href = reverse("node", args=[node.id])
            yield Concern(
                "bad", f"{node.name} is offline", "Its sessions cannot be read.", href, node.last_seen_at
            )
    online = [machine for machine in machines if machine.node.online]
    for machine in [machine for machine in online if machine.skew][:MOST_OF_A_KIND]:
        title = f"The clock of {machine.node.name} is {machine.skew}"
        yield Concern(
            "warn", title, "Its log lines carry that time.", reverse("node", args=[machine.node.id])
        )
    for machine in [machine for machine in online if machine.shipping.get("problem")][:MOST_OF_A_KIND]:
        title = f"{machine.node.name} cannot send its logs"
        yield Concern(
            "warn", title, str(machine.shipping["problem"]), reverse("node", args=[machine.node.id])
        )


def _unreadable() -> Iterator[Concern]:
    if count := Session.objects.filter(in_state("unreadable")).count():
        title = "1 session cannot be read" if count == 1 else f"{count:,} sessions cannot be read"
        href = reverse("sessions", query={"state": "unreadable"})
        yield Concern("warn", title, "There is no current sample of CPU or memory.", href)
    allocations = Allocation.objects.filter(ended_at=None).exclude(log_problem="").select_related("session")
    for allocation in allocations[:MOST_OF_A_KIND]:
        href = reverse("session", args=[allocation.session_id])
        yield Concern("info", f"The output of {allocation.session} is not read", allocation.log_problem, href)
    for instance in Instance.objects.filter(ended_at=None).exclude(log_problem="")[:MOST_OF_A_KIND]:
        href = reverse("app-instances", args=[instance.app_id])
        yield Concern("info", f"The output of {instance} is not read", instance.log_problem, href)


def _notices() -> Iterator[Concern]:
    for notice in Notice.objects.filter(dismissed_at=None).order_by("-created_at")[:MOST_OF_A_KIND]:
        href = reverse("session", args=[notice.session_id]) if notice.session_id else ""
        yield Concern("info", "Notice", notice.message, href, notice.created_at, notice.id)
