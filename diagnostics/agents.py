"""The handshake, and each agent's input configuration."""

import hashlib
import json
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import audit
from core.api.views import validated
from core.errors import Invalid, NotFound, TooLarge
from diagnostics.api import AgentView
from diagnostics.models import MAX_AGENT, AgentConfig
from diagnostics.times import iso

MAX_CONFIG_BYTES = 64 * 1024


class HandshakeSerializer(serializers.Serializer):
    service = serializers.CharField()
    apiProtocolVersion = serializers.CharField()
    instanceId = serializers.UUIDField(help_text="The project's id.")
    serverVersion = serializers.CharField()
    serverTime = serializers.DateTimeField()


class Handshake(AgentView):
    @extend_schema(summary="Check the connection and the key", responses=HandshakeSerializer)
    def get(self, request: Request) -> Response:
        return Response(
            {
                # Existing clients refuse any other service name or protocol version.
                "service": "desirecore-agent-service",
                "apiProtocolVersion": "1",
                "instanceId": self.project.id,
                "serverVersion": settings.VERSION,
                "serverTime": iso(timezone.now()),
            }
        )


class AgentSettingsSerializer(serializers.Serializer):
    """Any other field is stored too, and counts towards the revision."""

    manual = serializers.BooleanField(default=False)


class InputConfigSerializer(serializers.Serializer):
    version = serializers.IntegerField()
    agentId = serializers.CharField()
    manual = serializers.BooleanField()
    configRevision = serializers.CharField(help_text="The SHA-256 of the stored config, in hex.")


class InputConfig(AgentView):
    @extend_schema(summary="Read an agent's input config", responses=InputConfigSerializer)
    def get(self, request: Request, agent_id: str) -> Response:
        found = self.project.agent_configs.filter(agent_id=agent_id).first() if _fits(agent_id) else None
        if found is None:
            raise NotFound("No such agent.", code="AGENT_NOT_FOUND")
        return Response(_describe(found))

    @extend_schema(
        summary="Set an agent's input config",
        request=AgentSettingsSerializer,
        responses={200: InputConfigSerializer, 201: InputConfigSerializer},
    )
    @transaction.atomic
    def put(self, request: Request, agent_id: str) -> Response:
        if not _fits(agent_id):
            raise Invalid(f"An agent's id is at most {MAX_AGENT} characters, without NUL.", param="agentId")
        checked = validated(AgentSettingsSerializer, request.data)
        config = json.dumps(dict(request.data) | checked, sort_keys=True, separators=(",", ":"))
        if len(config) > MAX_CONFIG_BYTES:
            raise TooLarge(f"A config may be at most {MAX_CONFIG_BYTES // 1024} KiB.")
        stored, created = self.project.agent_configs.update_or_create(
            agent_id=agent_id, defaults={"config": config}
        )
        audit.record(self.actor, "agent.configured", stored)
        return Response(_describe(stored), status=201 if created else 200)


def _fits(agent_id: str) -> bool:
    return len(agent_id) <= MAX_AGENT and "\0" not in agent_id


def _describe(stored: AgentConfig) -> dict[str, Any]:
    return {
        "version": 1,
        "agentId": stored.agent_id,
        "manual": json.loads(stored.config).get("manual", False),
        "configRevision": hashlib.sha256(stored.config.encode()).hexdigest(),
    }
