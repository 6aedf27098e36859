"""The routing table that each edge and each machine is given."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

import msgspec
from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet, prefetch_related_objects
from django.utils.crypto import salted_hmac

from core import live
from core.models import App, Instance, Node
from telemetry.link.calls import tell
from telemetry.node.gateway.table import FORMAT, TABLE_CHANGED, Hop, Lifecycle, Offer, Route, Table, Target
from telemetry.routing.models import Edge, Machine

EDGES_GROUP = "gateway.edges"


def announce_change() -> None:
    """With no machine, no request can be served, and edges ask by themselves when a host is unknown."""
    if machines := list(Machine.objects.filter(node__removed_at=None).values_list("node_id", flat=True)):
        live.publish(EDGES_GROUP, {"type": "table.changed"})
        for node_id in machines:
            tell(node_id, TABLE_CHANGED)


def default_host(app: App) -> str:
    return f"{app.name}.{app.project.name}.{settings.GATEWAY_DOMAIN}".lower()


def _addressed() -> QuerySet[Instance]:
    return Instance.objects.exclude(address="").exclude(state=Instance.State.REMOVED)


def reachable_apps() -> QuerySet[App]:
    has_template = Q(lifecycle__template__has_key="image")
    return App.objects.filter(Exists(_addressed().filter(app=OuterRef("id"))) | has_template)


@dataclass(frozen=True)
class _Entry:
    app: App
    hosts: list[str]
    lifecycle: Lifecycle | None
    by_node: dict[UUID | None, list[Instance]]

    def route(self) -> Route:
        app = self.app
        return Route(
            app_id=str(app.id),
            app=app.name,
            project_id=str(app.project_id),
            project=app.project.name,
            hosts=self.hosts,
            sample_rate=app.trace_sample_rate,
            trust_incoming=app.trace_trust_incoming,
        )

    def held_offer(self, node_id: UUID | None) -> Offer | None:
        """What the instances on a node are good for."""
        instances = self.by_node.get(node_id, [])
        if any(instance.state == Instance.State.RUNNING for instance in instances):
            return Offer.RUNNING
        if self.lifecycle and any(instance.managed for instance in instances):
            return Offer.WAKE
        return Offer.DOWN if instances else None

    def may_make(self, node: Node) -> bool:
        if not (self.lifecycle and self.lifecycle.template and _may_serve(node, self.app)):
            return False
        others = (self.held_offer(other) for other in self.by_node if other != node.id)
        return not any(offer in (Offer.RUNNING, Offer.WAKE) for offer in others)

    def offer(self, node: Node) -> Offer | None:
        held = self.held_offer(node.id)
        if held in (None, Offer.DOWN) and self.may_make(node):
            return Offer.MAKE
        return Offer.RECORD if held is None and node.is_local else held

    def token(self, edge: Node, machine: Node) -> str:
        subject = f"{edge.id} {machine.id} {self.app.id}"
        return salted_hmac(__name__, subject, algorithm="sha256").hexdigest()[:32]


def _may_serve(node: Node, app: App) -> bool:
    """As `Node.may_serve`, but from projects that were fetched once."""
    return not node.limited or any(project.id == app.project_id for project in node.projects.all())


def _entries() -> list[_Entry]:
    apps = list(reachable_apps().select_related("project").order_by("created_at", "id"))
    instances: dict[UUID, dict[UUID | None, list[Instance]]] = defaultdict(lambda: defaultdict(list))
    for instance in _addressed().defer("evidence").order_by("created_at", "id"):
        instances[instance.app_id][instance.node_id].append(instance)
    # A host that the operator gave comes first. Names such as `API` and `api` share one: the older has it.
    owners = {default_host(app): app for app in reversed(apps)}
    owners |= {host: app for app in apps for host in app.hosts}
    return [
        _Entry(
            app,
            [host for host in dict.fromkeys([default_host(app), *app.hosts]) if owners[host] is app],
            msgspec.convert(app.lifecycle, Lifecycle | None),
            dict(instances[app.id]),
        )
        for app in apps
    ]


def _live_nodes(ids: Iterable[UUID]) -> list[Node]:
    nodes = Node.objects.filter(id__in=ids, removed_at=None).prefetch_related("projects")
    return list(nodes.order_by("-is_local", "created_at"))


def _edge_routes(entries: list[_Entry], edge: Node | None = None) -> list[Route]:
    addresses = dict(Machine.objects.values_list("node_id", "address"))
    nodes = _live_nodes(addresses)
    routes = [entry.route() for entry in entries]
    for entry, route in zip(entries, routes, strict=True):
        for node in nodes:
            if (offer := entry.offer(node)) is not None:
                token = entry.token(edge, node) if edge else ""
                route.machines.append(Hop(node.name, addresses[node.id], token, offer))
        route.machines.sort(key=lambda hop: hop.offer)
    return routes


def edge_table(edge: Node) -> Table:
    """`edge` is the node whose key the edge has. It learns of no project that the key may not serve."""
    if Edge.objects.get_or_create(node=edge)[1]:
        announce_change()
    prefetch_related_objects([edge], "projects")
    return _table(_edge_routes([entry for entry in _entries() if _may_serve(edge, entry.app)], edge))


def route_of(app: App) -> Route | None:
    """As an edge has it, but for the tokens. None if the app cannot be reached."""
    return next(iter(_edge_routes([entry for entry in _entries() if entry.app == app])), None)


def machine_table(node: Node) -> Table:
    prefetch_related_objects([node], "projects")
    edges, routes = _live_nodes(Edge.objects.values_list("node_id", flat=True)), []
    for entry in _entries():
        if entry.offer(node) is not None:
            route = entry.route()
            route.tokens = [entry.token(edge, node) for edge in edges if _may_serve(edge, entry.app)]
            route.lifecycle, route.may_make = entry.lifecycle, entry.may_make(node)
            route.instances = [_target(instance) for instance in entry.by_node.get(node.id, [])]
            if route.lifecycle and not _may_serve(node, entry.app):
                route.lifecycle = Lifecycle(route.lifecycle.idle_seconds)
            routes.append(route)
    return _table(routes)


def _target(instance: Instance) -> Target:
    return Target(
        name=str(instance),
        address=instance.address,
        state=instance.state,
        version=instance.version,
        managed=instance.managed,
        container_id=instance.native_id if instance.provider_type == "docker" else "",
    )


def _table(routes: list[Route]) -> Table:
    return Table(FORMAT, hashlib.sha256(msgspec.json.encode(routes)).hexdigest(), routes)
