"""What the overview leads with: everything that is wrong now, worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Q, QuerySet
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone

from console.fleet.ends import FAILED, OOM_KILLED, end_status
from console.fleet.nodes import Machine
from console.fleet.sessions import in_state
from core.models import Allocation, Instance, Notice, Session
from destinations.models import Destination
from diagnostics.alerts.models import Alert
from diagnostics.network import monitor
from diagnostics.reports.models import Milestone
from telemetry import sampler

# Of each kind, so that a flood of one cannot hide the others.
MOST_OF_A_KIND = 5
RECENT = timedelta(days=1)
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
    killed, failed = _recent_ends(OOM_KILLED), _recent_ends(FAILED)
    found = [
        *_sampler(),
        *_nodes(machines),
        *_ends(killed, "oom", "OOM kills"),
        *_alerts(killed),
        *_ends(failed, "failed", "failures"),
        *_connections(),
        *_unreadable(),
        *_notices(),
    ]
    return sorted(found, key=lambda concern: TONES.index(concern.tone))


def _recent_ends(kind: Q) -> QuerySet[Milestone]:
    return Milestone.objects.filter(kind, at__gt=timezone.now() - RECENT)


def _ends(ends: QuerySet[Milestone], state: str, noun: str) -> Iterator[Concern]:
    """The newest few, with one row for each session or instance, however often it ended."""
    newest = list(ends.select_related("session", "instance__app").order_by("-at")[:MOST_OF_A_KIND])
    latest: dict[UUID, Milestone] = {}
    for end in newest:
        latest.setdefault(end.compute_id, end)
    for end in latest.values():
        status = end_status(end.cause, end.exit_code)
        if instance := end.instance:
            name = f"{instance} of {instance.app}"
            href = reverse("app", args=[instance.app_id], query={"instance": str(instance)})
        else:
            name, href = str(end.session), reverse("session", args=[end.session_id])
        yield Concern(status.tone, f"{name} {status.explanation}", href=href, at=end.at)
    if len(newest) == MOST_OF_A_KIND and (count := ends.count()) > MOST_OF_A_KIND:
        href = reverse("sessions", query={"state": state, "sort": "created"})
        yield Concern(status.tone, f"{count:,} {noun} in the last day", href=href)


def _alerts(killed: QuerySet[Milestone]) -> Iterator[Concern]:
    """But for those that say what another row does."""
    firing = Alert.objects.filter(state=Alert.State.FIRING).exclude(kind="node_offline")
    for owner in ("session", "instance"):
        firing = firing.exclude(kind="oom_kill", subject_id__in=killed.exclude(**{owner: None}).values(owner))
    for alert in firing.order_by("-fired_at")[:MOST_OF_A_KIND]:
        yield Concern(
            "bad", alert.rule_name, alert.message, reverse("alert", args=[alert.id]), alert.fired_at
        )
    if (more := firing.count() - MOST_OF_A_KIND) > 0:
        yield Concern("bad", f"{more:,} more firing", href=reverse("alerts", query={"state": "firing"}))


def _connections() -> Iterator[Concern]:
    for destination in Destination.objects.filter(failing=True).select_related("project")[:MOST_OF_A_KIND]:
        title, href = (
            f"Export to {destination.name} is failing",
            reverse("destination", args=[destination.id]),
        )
        yield Concern("warn", title, f"In the project {destination.project}.", href)
    counts = monitor.status_counts()
    for status, tone in (("offline", "bad"), ("degraded", "warn")):
        if count := counts[status]:
            title = f"The network is {status} for {count:,} project{pluralize(count)}"
            yield Concern(tone, title, "Agents' calls to their providers are failing.", reverse("network"))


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
