"""Projects and their keys."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import keys, projects
from core.api.fields import NullIsAbsent
from core.api.paging import PageQuery, page_of, paged
from core.api.views import CoreView, validated
from core.lookups import by_id, get_project
from core.models import Account, Key, Project


class ProjectSerializer(serializers.Serializer):
    id = serializers.UUIDField(read_only=True)
    name = serializers.CharField(max_length=100)
    account_id = serializers.UUIDField(required=False, allow_null=True)
    created_at = serializers.DateTimeField(read_only=True)


class KeySerializer(NullIsAbsent):
    id = serializers.UUIDField(read_only=True)
    name = serializers.CharField(max_length=200)
    scopes = serializers.ListField(child=serializers.ChoiceField(Key.Scope.values), min_length=1)
    user_id = serializers.CharField(max_length=200, default="owner")
    created_at = serializers.DateTimeField(read_only=True)


class IssuedKeySerializer(KeySerializer):
    key = serializers.CharField(help_text="Shown only this once.")


class ProjectsView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(ProjectSerializer))
    def get(self, request: Request) -> Response:
        return paged(request, Project.objects.all(), ProjectSerializer)

    @extend_schema(request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        """Without `account_id`, the project gets a new account on the `unmetered` plan."""
        given = validated(ProjectSerializer, request.data)
        account_id = given.get("account_id")
        account = account_id and by_id(Account.objects.all(), account_id, param="account_id")
        project = projects.create_project(given["name"], account=account, actor=self.actor)
        return Response(ProjectSerializer(project).data, status=201)


class OneProjectView(CoreView):
    @extend_schema(responses=ProjectSerializer)
    def get(self, request: Request, project_id: str) -> Response:
        return Response(ProjectSerializer(get_project(project_id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project_id: str) -> Response:
        """Revokes its keys and purges its data. Audit entries and charges stay."""
        projects.delete_project(get_project(project_id), actor=self.actor)
        return Response(status=204)


class KeysView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(KeySerializer))
    def get(self, request: Request, project_id: str) -> Response:
        return paged(request, keys.live_keys(get_project(project_id)), KeySerializer)

    @extend_schema(request=KeySerializer, responses={201: IssuedKeySerializer})
    def post(self, request: Request, project_id: str) -> Response:
        project = get_project(project_id)
        key, secret = keys.issue_key(project, **validated(KeySerializer, request.data), actor=self.actor)
        return Response({**KeySerializer(key).data, "key": secret}, status=201)


class KeyView(CoreView):
    @extend_schema(responses=KeySerializer)
    def get(self, request: Request, project_id: str, key_id: str) -> Response:
        return Response(KeySerializer(by_id(keys.live_keys(get_project(project_id)), key_id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project_id: str, key_id: str) -> Response:
        """Revokes the key, and ends its streams."""
        keys.revoke_key(by_id(keys.live_keys(get_project(project_id)), key_id), actor=self.actor)
        return Response(status=204)
