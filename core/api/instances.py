import re

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import applications
from core.api.fields import NullIsAbsent
from core.api.paging import PageQuery, page_of, paged
from core.api.views import CoreView, validated
from core.lookups import by_id, get_app, get_node, get_project
from core.models import Instance

ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})")


class InstanceSerializer(NullIsAbsent):
    id = serializers.UUIDField(read_only=True)
    name = serializers.CharField(source="__str__", read_only=True, help_text="As its log lines name it.")
    address = serializers.CharField(max_length=300, help_text="`host:port`, as its node reaches it.")
    version = serializers.CharField(max_length=255, required=False, allow_blank=True)
    node_id = serializers.UUIDField(required=False, allow_null=True, help_text="Default: the local node.")
    state = serializers.ChoiceField(Instance.State.values, read_only=True)
    managed = serializers.BooleanField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)

    def validate_address(self, address: str) -> str:
        if not (parts := ADDRESS.fullmatch(address)) or not 0 < int(parts[2]) < 65536:
            raise serializers.ValidationError("Write it as host:port, such as 127.0.0.1:8080.")
        return address


def instances_of(project_id: str, app: str) -> QuerySet[Instance]:
    return get_app(get_project(project_id), app).instances.exclude(state=Instance.State.REMOVED)


class InstancesView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(InstanceSerializer))
    def get(self, request: Request, project_id: str, app: str) -> Response:
        return paged(request, instances_of(project_id, app), InstanceSerializer)

    @extend_schema(request=InstanceSerializer, responses={201: InstanceSerializer})
    def post(self, request: Request, project_id: str, app: str) -> Response:
        found = get_app(get_project(project_id), app)
        given = validated(InstanceSerializer, request.data)
        node_id = given.pop("node_id", None)
        node = node_id and get_node(node_id, param="node_id")
        instance = applications.register_instance(found, node=node, **given, actor=self.actor)
        return Response(InstanceSerializer(instance).data, status=201)


class InstanceView(CoreView):
    @extend_schema(responses=InstanceSerializer)
    def get(self, request: Request, project_id: str, app: str, instance_id: str) -> Response:
        return Response(InstanceSerializer(by_id(instances_of(project_id, app), instance_id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project_id: str, app: str, instance_id: str) -> Response:
        """It takes no more requests. A container is left running, and is not discovered again."""
        applications.remove_instance(by_id(instances_of(project_id, app), instance_id), actor=self.actor)
        return Response(status=204)
