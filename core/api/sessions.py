"""Sessions and their allocations."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import sessions
from core.api.fields import Metadata, NullIsAbsent, Uuid
from core.api.paging import PageQuery, page_of, paged
from core.api.views import CoreView, validated
from core.lookups import by_id, get_node, get_project, get_session
from core.models import Allocation, Session


class SessionSerializer(NullIsAbsent):
    id = Uuid(required=False)
    project_id = serializers.UUIDField(read_only=True)
    mode = serializers.ChoiceField(Session.Mode.values)
    environment_id = serializers.UUIDField(read_only=True, allow_null=True)
    name = serializers.CharField(max_length=255, required=False, allow_blank=True)
    metadata = Metadata(required=False)
    discovered = serializers.BooleanField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)


class AllocationStateSerializer(serializers.Serializer):
    state = serializers.ChoiceField(Allocation.State.values)


class AllocationSerializer(AllocationStateSerializer):
    id = serializers.UUIDField(read_only=True)
    session_id = serializers.UUIDField(read_only=True)
    provider_type = serializers.RegexField(
        r"^[a-z][a-z0-9_]{0,31}$",
        error_messages={"invalid": "Use a lower-case name, such as docker, e2b, microsandbox or process."},
    )
    native_id = serializers.CharField(max_length=255)
    node_id = serializers.UUIDField(required=False, allow_null=True, help_text="Default: the local node.")
    created_at = serializers.DateTimeField(read_only=True)
    ended_at = serializers.DateTimeField(read_only=True, allow_null=True)


def get_allocation(project_id: str, session_id: str, allocation_id: str) -> Allocation:
    return by_id(get_session(get_project(project_id), session_id).allocations.all(), allocation_id)


class SessionsView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(SessionSerializer))
    def get(self, request: Request, project_id: str) -> Response:
        return paged(request, get_project(project_id).sessions.all(), SessionSerializer)

    @extend_schema(request=SessionSerializer, responses={201: SessionSerializer})
    def post(self, request: Request, project_id: str) -> Response:
        session = sessions.create_session(
            get_project(project_id), **validated(SessionSerializer, request.data)
        )
        return Response(SessionSerializer(session).data, status=201)


class SessionView(CoreView):
    @extend_schema(responses=SessionSerializer)
    def get(self, request: Request, project_id: str, session_id: str) -> Response:
        return Response(SessionSerializer(get_session(get_project(project_id), session_id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project_id: str, session_id: str) -> Response:
        """Deletes its data too. Its compute is left running, and is not discovered again."""
        sessions.delete_session(get_session(get_project(project_id), session_id), actor=self.actor)
        return Response(status=204)


class AllocationsView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(AllocationSerializer))
    def get(self, request: Request, project_id: str, session_id: str) -> Response:
        session = get_session(get_project(project_id), session_id)
        return paged(request, session.allocations.all(), AllocationSerializer)

    @extend_schema(request=AllocationSerializer, responses={201: AllocationSerializer})
    def post(self, request: Request, project_id: str, session_id: str) -> Response:
        """Attaches compute. If it was discovered first, it moves here with its samples and output."""
        session = get_session(get_project(project_id), session_id)
        given = validated(AllocationSerializer, request.data)
        node_id = given.pop("node_id", None)
        node = node_id and get_node(node_id, param="node_id")
        allocation = sessions.register_allocation(session, node=node, **given)
        return Response(AllocationSerializer(allocation).data, status=201)


class AllocationView(CoreView):
    @extend_schema(responses=AllocationSerializer)
    def get(self, request: Request, **path: str) -> Response:
        return Response(AllocationSerializer(get_allocation(**path)).data)

    @extend_schema(request=AllocationStateSerializer, responses=AllocationSerializer)
    def patch(self, request: Request, **path: str) -> Response:
        allocation = get_allocation(**path)
        sessions.set_allocation_state(allocation, **validated(AllocationStateSerializer, request.data))
        return Response(AllocationSerializer(allocation).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, **path: str) -> Response:
        sessions.delete_allocation(get_allocation(**path), actor=self.actor)
        return Response(status=204)
