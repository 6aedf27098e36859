"""Apps, as a project and as an operator see them."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import applications
from core.api.fields import Ratio, Strict
from core.api.paging import PageQuery, page_of, paged
from core.api.views import CoreView, ProjectView, validated
from core.audit import Actor
from core.lookups import get_app, get_project
from core.models import App, LogKeeping, Project

HOST_NAME = r"^(?=.{1,253}$)[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*\.?$"


class RequestSettingsSerializer(Strict):
    sample_rate = Ratio(source="request_sample_rate", required=False)
    keep_errors = serializers.BooleanField(source="request_keep_errors", required=False)


class LogSettingsSerializer(Strict):
    output = serializers.BooleanField(source="log_output", required=False)
    keep = serializers.BooleanField(source="log_keep", required=False)
    mask_secrets = serializers.BooleanField(source="log_mask_secrets", required=False)
    agent_content = serializers.BooleanField(
        source="keep_agent_content", required=False, help_text="Store agents' prompts and tool content."
    )
    retention_days = serializers.IntegerField(
        source="log_retention_days",
        min_value=1,
        max_value=36500,
        allow_null=True,
        required=False,
        help_text="Null follows the plan, which is also the most that is kept.",
    )
    requests = RequestSettingsSerializer(source="*", required=False)


class TraceSettingsSerializer(Strict):
    sample_rate = Ratio(source="trace_sample_rate", required=False)
    trust_incoming = serializers.BooleanField(source="trace_trust_incoming", required=False)


class LogKeepingSerializer(serializers.Serializer):
    node_id = serializers.UUIDField()
    for_good = serializers.BooleanField()
    reason = serializers.ChoiceField(["over_plan", "setting"], allow_null=True)
    since = serializers.DateTimeField()

    def to_representation(self, keeping: LogKeeping) -> dict[str, Any]:
        reason = keeping.reason or None
        return super().to_representation(
            {"node_id": keeping.node_id, "for_good": not reason, "reason": reason, "since": keeping.since}
        )


class AppSettingsSerializer(Strict):
    logs = LogSettingsSerializer(source="*", required=False)
    traces = TraceSettingsSerializer(source="*", required=False)


class NewAppSerializer(AppSettingsSerializer):
    name = serializers.RegexField(
        f"^{applications.APP_NAME}$",
        error_messages={"invalid": "Use up to 128 letters, digits, dots, hyphens and underscores."},
    )


class AppSerializer(NewAppSerializer):
    id = serializers.UUIDField()
    project_id = serializers.UUIDField()
    hosts = serializers.ListField(child=serializers.CharField())
    logs_state = LogKeepingSerializer(many=True)
    created_at = serializers.DateTimeField()


class TemplateSerializer(Strict):
    image = serializers.CharField(max_length=500)
    command = serializers.JSONField(required=False, allow_null=True, help_text="A string, or a list of them.")
    env = serializers.DictField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False), required=False
    )
    port = serializers.IntegerField(min_value=1, max_value=65535)

    def validate_command(self, command: Any) -> Any:
        parts = command if isinstance(command, list) else [command or ""]
        if not all(isinstance(part, str) and "\0" not in part for part in parts):
            raise serializers.ValidationError("Give a string, or a list of strings.")
        return command

    def validate_env(self, env: dict[str, str]) -> dict[str, str]:
        if any(not name or "=" in name or "\0" in name for name in env):
            raise serializers.ValidationError("A variable's name cannot be empty, or hold = or NUL.")
        return env


class LifecycleSerializer(Strict):
    idle_seconds = serializers.IntegerField(min_value=1, max_value=10**8)
    template = TemplateSerializer(required=False, allow_null=True)


class OperatorAppSettingsSerializer(AppSettingsSerializer):
    hosts = serializers.ListField(
        child=serializers.RegexField(
            HOST_NAME, error_messages={"invalid": "Give a host name, with no port."}
        ),
        max_length=100,
        required=False,
    )
    lifecycle = LifecycleSerializer(required=False, allow_null=True)

    def validate_hosts(self, hosts: list[str]) -> list[str]:
        return list(dict.fromkeys(host.lower().removesuffix(".") for host in hosts))


class OperatorAppSerializer(AppSerializer):
    """A template's environment can hold the operator's secrets, so projects do not see the lifecycle."""

    lifecycle = LifecycleSerializer(allow_null=True)


def apps_of(project: Project) -> QuerySet[App]:
    return project.apps.prefetch_related("logs_state")


def created_app(request: Request, project: Project, actor: Actor) -> App:
    return applications.create_app(project, **validated(NewAppSerializer, request.data), actor=actor)


class AppsView(ProjectView):
    @extend_schema(parameters=[PageQuery], responses=page_of(AppSerializer))
    def get(self, request: Request) -> Response:
        return paged(request, apps_of(self.project), AppSerializer)

    @extend_schema(request=NewAppSerializer, responses={201: AppSerializer})
    def post(self, request: Request) -> Response:
        return Response(AppSerializer(created_app(request, self.project, self.actor)).data, status=201)


class AppView(ProjectView):
    @extend_schema(responses=AppSerializer)
    def get(self, request: Request, app: str) -> Response:
        return Response(AppSerializer(get_app(self.project, app)).data)

    @extend_schema(request=AppSettingsSerializer, responses=AppSerializer)
    def patch(self, request: Request, app: str) -> Response:
        """Changes the given settings, at once, and leaves the others."""
        found = get_app(self.project, app)
        applications.update_app(found, validated(AppSettingsSerializer, request.data), actor=self.actor)
        return Response(AppSerializer(found).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, app: str) -> Response:
        """Deletes its logs, metrics and spans too."""
        applications.delete_app(get_app(self.project, app), actor=self.actor)
        return Response(status=204)


class OperatorAppsView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(OperatorAppSerializer))
    def get(self, request: Request, project_id: str) -> Response:
        return paged(request, apps_of(get_project(project_id)), OperatorAppSerializer)

    @extend_schema(request=NewAppSerializer, responses={201: OperatorAppSerializer})
    def post(self, request: Request, project_id: str) -> Response:
        app = created_app(request, get_project(project_id), self.actor)
        return Response(OperatorAppSerializer(app).data, status=201)


class OperatorAppView(CoreView):
    @extend_schema(responses=OperatorAppSerializer)
    def get(self, request: Request, project_id: str, app: str) -> Response:
        return Response(OperatorAppSerializer(get_app(get_project(project_id), app)).data)

    @extend_schema(request=OperatorAppSettingsSerializer, responses=OperatorAppSerializer)
    def patch(self, request: Request, project_id: str, app: str) -> Response:
        """`hosts` and `lifecycle` are replaced whole."""
        found = get_app(get_project(project_id), app)
        applications.update_app(
            found, validated(OperatorAppSettingsSerializer, request.data), actor=self.actor
        )
        return Response(OperatorAppSerializer(found).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project_id: str, app: str) -> Response:
        applications.delete_app(get_app(get_project(project_id), app), actor=self.actor)
        return Response(status=204)
