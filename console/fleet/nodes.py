"""The machines that report to Core."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from console import units
from console.charts import Chart, Series
from console.fleet.ends import Status
from console.fleet.rows import session_rows
from console.fleet.sessions import in_state, ordered
from console.forms import done, form_page, posted, show_secret
from console.pages import actor_of, base_url, choice_of, operator_page, page_of
from core import nodes
from core.api.nodes import describe_nodes
from core.lookups import get_node
from core.models import Node, Project, Session
from telemetry import hosts

# Less than this is the time that a heartbeat takes to arrive, not a wrong clock.
NOTABLE_SKEW_SECONDS = 5
BUSIEST_SESSIONS = 10


class Machine:
    """A node, with what its last heartbeat says in the terms that a page needs."""

    def __init__(self, node: Node, running: int) -> None:
        self.node, self.running = node, running
        # An offline node's figures are not the present.
        self.host = node.host if node.online else {}

    @property
    def status(self) -> Status:
        if self.node.online:
            return Status("Online", "ok")
        return Status("Offline", "bad") if self.node.last_seen_at else Status("Never connected")

    @property
    def memory_used(self) -> int | None:
        return _difference(self.host.get("total_memory_bytes"), self.host.get("available_memory_bytes"))

    @property
    def memory_share(self) -> float | None:
        return self.memory_used and self.memory_used / self.host["total_memory_bytes"]

    @property
    def disk_share(self) -> float | None:
        used = _difference(self.host.get("total_disk_bytes"), self.host.get("available_disk_bytes"))
        return used and used / self.host["total_disk_bytes"]

    @property
    def skew(self) -> str:
        """Empty while its clock agrees with Core's."""
        seconds = self.node.clock_skew_seconds or 0
        if abs(seconds) < NOTABLE_SKEW_SECONDS:
            return ""
        return f"{units.duration(abs(seconds))} {'ahead' if seconds > 0 else 'behind'}"

    @property
    def shipping(self) -> dict[str, Any]:
        said = self.node.status.get("shipping")
        return said if isinstance(said, dict) else {}


def _difference(total: int | None, available: int | None) -> int | None:
    return max(0, total - available) if total and available is not None else None


def machines(listed: list[Node]) -> list[Machine]:
    counts = (described["running"] for described in describe_nodes(listed))
    return [Machine(node, running) for node, running in zip(listed, counts, strict=True)]


def host_charts(node: Node, range_name: str) -> list[Chart]:
    """CPU, memory and disk."""
    history = hosts.history(node, range_name)
    points = {point["start"].timestamp(): point for point in history["points"]}
    step = history["resolution_seconds"]
    blank = f"Nothing yet. A point comes every {units.duration(step)}."
    frame = {"start": min(points), "end": max(points), "step": step, "blank": blank}
    cpu, memory, disk = ({time: point[field] for time, point in points.items()} for field in hosts.EXTREMES)
    total = Series("Total", dict.fromkeys(points, node.host.get("total_memory_bytes")), "limit")
    return [
        Chart(title="CPU", unit="percent", series=[Series("Highest", cpu, "area")], **frame),
        Chart(
            title="Memory", unit="bytes", series=[Series("Highest", memory, "area", "violet"), total], **frame
        ),
        Chart(title="Free disk", unit="bytes", series=[Series("Lowest", disk, "area", "blue")], **frame),
    ]


class ProjectsForm(forms.Form):
    projects = forms.ModelMultipleChoiceField(
        Project.objects.order_by("name"),
        label="Only these projects",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="With none chosen, it may serve every project.",
    )

    @property
    def allowed(self) -> list[Project] | None:
        return list(self.cleaned_data["projects"]) or None


class NodeForm(ProjectsForm):
    name = forms.CharField(max_length=200)
    field_order = ["name"]


@operator_page
def node_list(request: HttpRequest) -> HttpResponse:
    page = page_of(request, Node.objects.filter(removed_at=None).order_by("-is_local", "name", "id"))
    return render(request, "console/fleet/nodes.html", {"page": page, "machines": machines(list(page))})


@operator_page
def node_page(request: HttpRequest, id: str) -> HttpResponse:
    node, preset = get_node(id), choice_of(request, "range", hosts.RANGES, "1h")
    own = Session.objects.filter(in_state("running"), id__in=node.allocations.values("session"))
    context = {
        "node": node,
        "machine": machines([node])[0],
        "span": {"preset": preset, "choices": list(hosts.RANGES)},
        "charts": host_charts(node, preset),
        "rows": session_rows(ordered(own, "cpu")[:BUSIEST_SESSIONS]),
    }
    return render(request, "console/fleet/node.html", context)


@operator_page
def new_node(request: HttpRequest) -> HttpResponse:
    form = NodeForm(posted(request))

    def save(data: dict[str, Any]) -> HttpResponse:
        node, secret = nodes.create_node(data["name"], projects=form.allowed, actor=actor_of(request))
        return show_secret(
            request,
            title=f"Key of {node.name}",
            secret=secret,
            usage="Install Sandscope on that machine, and run this there. It needs no open port.",
            command=f"SANDSCOPE_NODE_KEY={secret} sandscope node --core {base_url(request)}",
            parent=reverse("node", args=[node.id]),
        )

    return form_page(request, form, save, title="New node", button="Add", parent=reverse("nodes"))


@operator_page
def limit_node(request: HttpRequest, id: str) -> HttpResponse:
    node = get_node(id)
    form = ProjectsForm(posted(request), initial={"projects": node.projects.all()})

    def save(data: dict[str, Any]) -> HttpResponse:
        nodes.limit_node(node, form.allowed, actor=actor_of(request))
        return done(request, "Saved.", "node", id)

    return form_page(request, form, save, title=f"Projects of {node.name}", parent=reverse("node", args=[id]))


@operator_page
@require_POST
def remove_node(request: HttpRequest, id: str) -> HttpResponse:
    node = get_node(id)
    nodes.remove_node(node, actor=actor_of(request))
    return done(request, f"Removed {node.name}.", "nodes")
