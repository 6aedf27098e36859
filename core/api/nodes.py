from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db.models import Count
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import nodes
from core.api.views import CoreView, validated
from core.errors import Invalid
from core.lookups import by_id, get_node, parse_uuid
from core.models import Allocation, Node, Project

State = Allocation.State
# Which allocation states each of a node's counts covers.
COUNTS: dict[str, list[str]] = {
    "running": [State.RUNNING],
    "active": [State.RUNNING, State.QUIESCING, State.SUSPENDING, State.RESUMING, State.WAKING],
    "reserved": [State.CREATING],
    "snapshots": [State.SUSPENDED],
    "retained": [state for state in State if state != State.RELEASED],
    "cleanup_pending": [State.CLEANUP_PENDING],
}


class RolloutSerializer(serializers.Serializer):
    state = serializers.ChoiceField(["ready", "unknown"])
    ready_generation = serializers.IntegerField(allow_null=True)


class NodeSerializer(serializers.Serializer):
    """Takes what `describe_nodes` gives."""

    id = serializers.UUIDField()
    name = serializers.CharField()
    provider = serializers.CharField()
    core_url = serializers.CharField()
    online = serializers.BooleanField()
    provider_ready = serializers.BooleanField()
    cpu_count = serializers.IntegerField(allow_null=True)
    available_memory_bytes = serializers.IntegerField(allow_null=True)
    available_disk_bytes = serializers.IntegerField(allow_null=True)
    running = serializers.IntegerField()
    snapshots = serializers.IntegerField()
    max_active = serializers.IntegerField(help_text="Always 0: Sandscope schedules nothing.")
    max_retained = serializers.IntegerField(help_text="Always 0: Sandscope schedules nothing.")
    active = serializers.IntegerField()
    reserved = serializers.IntegerField()
    retained = serializers.IntegerField()
    cleanup_pending = serializers.IntegerField()
    created_at = serializers.DateTimeField()
    last_seen_at = serializers.DateTimeField(allow_null=True)
    enrollment_id = serializers.CharField(allow_null=True)
    rollout = RolloutSerializer()
    diagnostic = serializers.CharField(required=False, help_text="Only when the provider is not ready.")


class NewNodeSerializer(serializers.Serializer):
    id = serializers.UUIDField(read_only=True)
    name = serializers.CharField(max_length=200)
    project_ids = serializers.ListField(
        child=serializers.UUIDField(),
        required=False,
        allow_null=True,
        max_length=1000,
        help_text="The only projects that it may serve. Default: all.",
    )
    key = serializers.CharField(read_only=True, help_text="Shown only this once.")


def describe_nodes(listed: Sequence[Node]) -> list[dict[str, Any]]:
    states: defaultdict[UUID | None, Counter[str]] = defaultdict(Counter)
    held = Allocation.objects.filter(node__in=listed).exclude(state=State.RELEASED)
    for node_id, state, count in held.values_list("node_id", "state").annotate(Count("id")):
        states[node_id][state] = count
    return [_describe(node, states[node.id]) for node in listed]


def _describe(node: Node, states: Counter[str]) -> dict[str, Any]:
    online = node.online
    ready = online and node.provider_ready
    return {
        **{field: getattr(node, field) for field in ("id", "name", "provider", "core_url")},
        **{field: getattr(node, field) for field in ("created_at", "last_seen_at")},
        **{
            field: node.host.get(field)
            for field in ("cpu_count", "available_memory_bytes", "available_disk_bytes")
        },
        **{count: sum(states[state] for state in covered) for count, covered in COUNTS.items()},
        "online": online,
        "provider_ready": ready,
        "max_active": 0,
        "max_retained": 0,
        "enrollment_id": None,
        "rollout": {
            "state": "ready" if online else "unknown",
            "ready_generation": node.generation if online else None,
        },
        **({} if ready else {"diagnostic": node.diagnostic or "provider_unavailable"}),
    }


def node_in_path(node_id: str) -> Node:
    if parse_uuid(node_id) is None:
        raise Invalid("A node's id is a UUID.", param="node_id")
    return get_node(node_id)


class NodesView(CoreView):
    @extend_schema(responses=inline_serializer("NodeList", {"data": NodeSerializer(many=True)}))
    def get(self, request: Request) -> Response:
        listed = list(Node.objects.filter(removed_at=None).order_by("created_at", "id"))
        return Response({"data": NodeSerializer(describe_nodes(listed), many=True).data})

    @extend_schema(request=NewNodeSerializer, responses={201: NewNodeSerializer})
    def post(self, request: Request) -> Response:
        given = validated(NewNodeSerializer, request.data)
        ids = given.get("project_ids")
        projects = ids and [by_id(Project.objects.all(), id, param="project_ids") for id in ids]
        node, secret = nodes.create_node(given["name"], projects=projects, actor=self.actor)
        return Response({"id": node.id, "name": node.name, "project_ids": ids, "key": secret}, status=201)


class NodeView(CoreView):
    """Telemetry extends this with the read, which carries host figures."""

    @extend_schema(responses={204: None})
    def delete(self, request: Request, node_id: str) -> Response:
        """Revokes its key, and releases its allocations."""
        nodes.remove_node(node_in_path(node_id), actor=self.actor)
        return Response(status=204)
