"""A project's audit entries and events."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.paging import PageQuery, page_of, paged
from core.api.views import ProjectView, validated
from core.models import AuditEntry


class ActorSerializer(serializers.Serializer):
    type = serializers.ChoiceField(["operator", "key", "node", "system"], source="actor_type")
    id = serializers.CharField(source="actor_id")


class LogReadSerializer(serializers.Serializer):
    app = serializers.CharField(required=False)
    session = serializers.CharField(required=False)
    since = serializers.DateTimeField(allow_null=True)
    until = serializers.DateTimeField(allow_null=True)
    follow = serializers.BooleanField()


class AuditEntrySerializer(serializers.Serializer):
    id = serializers.UUIDField()
    actor = ActorSerializer(source="*")
    action = serializers.CharField()
    target = serializers.CharField()
    log_read = LogReadSerializer(allow_null=True)
    at = serializers.DateTimeField(source="created_at")


class EventSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    type = serializers.CharField()
    data = serializers.DictField()  # type: ignore[assignment]
    at = serializers.DateTimeField(source="created_at")


class AuditQuery(serializers.Serializer):
    action = serializers.CharField(required=False, help_text="Such as `log.read`.")


class EventQuery(serializers.Serializer):
    type = serializers.CharField(required=False, help_text="Such as `destination.failing`.")


class AuditView(ProjectView):
    @extend_schema(parameters=[PageQuery, AuditQuery], responses=page_of(AuditEntrySerializer))
    def get(self, request: Request) -> Response:
        """Changes to the project, and every read of its logs by an operator."""
        entries = AuditEntry.objects.filter(
            project_id=self.project.id, **validated(AuditQuery, request.query_params)
        )
        return paged(request, entries, AuditEntrySerializer)


class EventsView(ProjectView):
    @extend_schema(parameters=[PageQuery, EventQuery], responses=page_of(EventSerializer))
    def get(self, request: Request) -> Response:
        events = self.project.events.filter(**validated(EventQuery, request.query_params))
        return paged(request, events, EventSerializer)
