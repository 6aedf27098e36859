from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import validated
from core.errors import NotFound
from core.models import Key
from diagnostics.api import AgentView, Word
from diagnostics.models import MAX_PROVIDER, ProbeTarget
from diagnostics.network import monitor, probes
from diagnostics.network.state import REASONS, STATUSES, SUBCATEGORIES, Observation


class NetworkHealthSerializer(serializers.Serializer):
    status = serializers.ChoiceField(STATUSES)
    reason = serializers.ChoiceField(REASONS)
    since = serializers.DateTimeField(help_text="When the status last changed.")
    seq = serializers.IntegerField(help_text="Rises with every change of this object.")
    scope = serializers.ChoiceField(["global", "provider"], required=False)
    affectedProviders = serializers.ListField(child=serializers.CharField(), required=False)
    subcategory = serializers.ChoiceField(SUBCATEGORIES, required=False)


class NetworkObservationSerializer(serializers.Serializer):
    provider = serializers.CharField(max_length=MAX_PROVIDER)
    host = serializers.CharField(max_length=260)
    outcome = Word(["ok", "failed", "stalled"], help_text="Any HTTP answer is `ok`, whatever its status.")
    subcategory = Word(SUBCATEGORIES, required=False, allow_null=True)


class ProbeTargetSerializer(serializers.ModelSerializer):
    class Meta:
        model = ProbeTarget
        fields = ["provider", "url"]


class ProbeUrlSerializer(serializers.Serializer):
    url = serializers.CharField(help_text="Fetched with GET. Any HTTP answer counts as reachable.")


class NetworkHealth(AgentView):
    @extend_schema(summary="Read the state of the upstream network", responses=NetworkHealthSerializer)
    def get(self, request: Request) -> Response:
        return Response(monitor.health(self.project))


class Observations(AgentView):
    takes_session_tokens = True

    @extend_schema(
        summary="Report how a request to a provider went",
        description="Answers with the new state, or with no body to a key that may not read.",
        request=NetworkObservationSerializer,
        responses={200: NetworkHealthSerializer, 204: None},
    )
    def post(self, request: Request) -> Response:
        seen = validated(NetworkObservationSerializer, request.data)
        state = monitor.observe(self.project, [Observation(**seen)])
        return Response(state.snapshot()) if self.key.allows(Key.Scope.READ) else Response(status=204)


class Providers(AgentView):
    @extend_schema(
        summary="List the providers that are probed",
        responses=inline_serializer("ProbeTargets", {"providers": ProbeTargetSerializer(many=True)}),
    )
    def get(self, request: Request) -> Response:
        targets = self.project.probe_targets.order_by("provider")
        return Response({"providers": ProbeTargetSerializer(targets, many=True).data})


class OneProvider(AgentView):
    write_scope = Key.Scope.ADMIN

    @extend_schema(
        summary="Set where a provider is probed",
        request=ProbeUrlSerializer,
        responses={200: ProbeTargetSerializer, 201: ProbeTargetSerializer},
    )
    def put(self, request: Request, provider: str) -> Response:
        given = {"provider": provider, **validated(ProbeUrlSerializer, request.data)}
        checked = validated(ProbeTargetSerializer, given)
        target, created = probes.set_target(self.project, **checked, actor=self.actor)
        return Response(ProbeTargetSerializer(target).data, status=201 if created else 200)

    @extend_schema(summary="Stop probing a provider", responses={204: None})
    def delete(self, request: Request, provider: str) -> Response:
        target = next((one for one in self.project.probe_targets.all() if one.provider == provider), None)
        if target is None:
            raise NotFound("No such provider.")
        probes.remove_target(target, actor=self.actor)
        return Response(status=204)
