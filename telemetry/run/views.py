import hmac

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import keys, lookups
from core.api.fields import Strict
from core.api.paging import PageQuery, page_of, paged
from core.api.sessions import SessionSerializer
from core.api.views import ProjectView, validated
from core.audit import CORE_KEY_HOLDER
from core.errors import NotFound
from core.models import Key
from core.projects import default_project
from telemetry.run import sessions
from telemetry.run.access import owner_secret

# The last second of the year 9999, less a day for any time zone.
LATEST_TIME = 253_402_214_399


class RunOpeningSerializer(Strict):
    name = serializers.CharField(max_length=255, allow_blank=True)
    machine_id = serializers.CharField(max_length=200)
    native_id = serializers.RegexField(
        r"^[0-9]{1,10}:[0-9]{1,12}(\.[0-9]{1,9})?$", help_text="Process id and start time."
    )
    started_at = serializers.FloatField(min_value=0, max_value=LATEST_TIME, help_text="Unix seconds.")
    output_stored = serializers.BooleanField(default=True)


class OpenedRunSerializer(serializers.Serializer):
    id = serializers.UUIDField(help_text="The session's id.")
    token = serializers.CharField(help_text="Writes this session's output and telemetry, and nothing else.")


class RunEndSerializer(Strict):
    exit_code = serializers.IntegerField(min_value=0, max_value=255)
    signal = serializers.IntegerField(min_value=1, max_value=127, allow_null=True, default=None)
    at = serializers.FloatField(min_value=0, max_value=LATEST_TIME, help_text="Unix seconds.")


class EndedRunSerializer(serializers.Serializer):
    id = serializers.UUIDField()


class RunView(ProjectView):
    """For a project key, or for someone who can read the data directory and so acts in `default`."""

    def perform_authentication(self, request: Request) -> None:
        owner = owner_secret(settings.HOME.local_node_key)
        if hmac.compare_digest(keys.digest(self.secret(request)), keys.digest(owner)):
            self.project, self.actor = default_project(), CORE_KEY_HOLDER
            self.key = Key(project=self.project, scopes=[Key.Scope.WRITE])
        else:
            super().perform_authentication(request)


class SessionQuery(serializers.Serializer):
    name = serializers.CharField(required=False, trim_whitespace=False)


class SandboxesView(RunView):
    @extend_schema(parameters=[PageQuery, SessionQuery], responses=page_of(SessionSerializer))
    def get(self, request: Request) -> Response:
        """The project's sessions."""
        listed = self.project.sessions.filter(**validated(SessionQuery, request.query_params))
        return paged(request, listed, SessionSerializer)

    @extend_schema(request=RunOpeningSerializer, responses={201: OpenedRunSerializer})
    def post(self, request: Request) -> Response:
        """Opens a session for a local process, as `sandscope run` does."""
        opening = validated(RunOpeningSerializer, request.data)
        session, token = sessions.open_run(
            self.project, **opening, user_id=self.key.user_id, actor=self.actor
        )
        return Response({"id": session.id, "token": token}, status=201)


class EndRunView(RunView):
    @extend_schema(request=RunEndSerializer, responses=EndedRunSerializer)
    def post(self, request: Request, session_id: str) -> Response:
        """Records how the process of such a session ended."""
        session = lookups.get_session(self.project, session_id)
        allocation = sessions.runs().filter(session=session).first()
        if allocation is None:
            raise NotFound("This session was not opened for a local process.")
        sessions.end_run(allocation, **validated(RunEndSerializer, request.data))
        return Response({"id": session.id})
