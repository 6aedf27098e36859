"""`/v1/destinations`."""

from typing import Any

from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.paging import PageQuery, page, page_of
from core.api.views import ProjectView, validated
from core.models import Key
from destinations import lifecycle, replays, status
from destinations.api.inputs import AppsField, DestinationInput, ReplayInput
from destinations.models import ENDPOINTS, KINDS, SIGNALS, Destination


def _counts(help_text: str) -> serializers.DictField:
    return serializers.DictField(child=serializers.IntegerField(), help_text=help_text)


class ReplaySerializer(serializers.Serializer):
    id = serializers.CharField()
    since = serializers.DateTimeField()
    until = serializers.DateTimeField()
    state = serializers.ChoiceField(["running", "done"])
    sent = serializers.IntegerField()
    not_sent = serializers.IntegerField()
    last_error = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


class ProgressSerializer(serializers.Serializer):
    state = serializers.ChoiceField(status.STATES)
    pending = serializers.IntegerField(help_text="Lines and spans that have yet to be dealt with.")
    lag_seconds = serializers.FloatField(help_text="How long the oldest of what is pending has waited.")
    last_success_at = serializers.DateTimeField(allow_null=True)
    last_error = serializers.CharField(allow_null=True)
    last_error_at = serializers.DateTimeField(allow_null=True)


class SignalStatusSerializer(ProgressSerializer):
    dropped = serializers.IntegerField(help_text="Given up before the receiver had them, since creation.")


class DestinationStatusSerializer(ProgressSerializer):
    today = inline_serializer("ExportDay", {"sent": _counts("By signal."), "not_sent": _counts("By reason.")})
    signals = serializers.DictField(child=SignalStatusSerializer())
    replayable = inline_serializer(
        "Replayable",
        {"since": serializers.DateTimeField(), "until": serializers.DateTimeField()},
        allow_null=True,
        help_text="The time range of lines that were given up, and have not been replayed.",
    )
    replays = ReplaySerializer(many=True)


class DestinationSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    name = serializers.CharField()
    endpoint = serializers.CharField(allow_null=True)
    logs_endpoint = serializers.CharField(allow_null=True)
    metrics_endpoint = serializers.CharField(allow_null=True)
    traces_endpoint = serializers.CharField(allow_null=True)
    header_names = serializers.ListField(child=serializers.CharField())
    signals = serializers.ListField(child=serializers.ChoiceField(SIGNALS))
    kinds = serializers.ListField(child=serializers.ChoiceField(list(KINDS)))
    apps = AppsField()
    protocol = serializers.ChoiceField(Destination.Protocol.values)
    compression = serializers.ChoiceField(Destination.Compression.values)
    temporality = serializers.ChoiceField(Destination.Temporality.values)
    created_at = serializers.DateTimeField()
    status = DestinationStatusSerializer()


class DestinationTestSerializer(serializers.Serializer):
    ok = serializers.BooleanField()
    signals = _counts("The HTTP status that the receiver gave each signal.")


def describe(destination: Destination) -> dict[str, Any]:
    plain = {name: getattr(destination, name, None) for name in DestinationSerializer._declared_fields}
    endpoints = {name: plain[name] or None for name in ENDPOINTS}
    return plain | endpoints | {"apps": destination.apps or "all", "status": status.describe(destination)}


class AdminView(ProjectView):
    write_scope = Key.Scope.ADMIN


class DestinationsView(AdminView):
    @extend_schema(
        summary="List destinations", parameters=[PageQuery], responses=page_of(DestinationSerializer)
    )
    def get(self, request: Request) -> Response:
        found, has_more = page(self.project.destinations.all(), **validated(PageQuery, request.query_params))
        return Response({"data": [describe(destination) for destination in found], "has_more": has_more})

    @extend_schema(
        summary="Create a destination, if it takes a test record of each signal",
        request=DestinationInput,
        responses={201: DestinationSerializer},
    )
    def post(self, request: Request) -> Response:
        given = validated(DestinationInput, request.data)
        return Response(describe(lifecycle.create_destination(self.project, given, actor=self.actor)), 201)


class DestinationView(AdminView):
    @extend_schema(summary="Read a destination", responses=DestinationSerializer)
    def get(self, request: Request, name: str) -> Response:
        return Response(describe(lifecycle.get_destination(self.project, name)))

    @extend_schema(summary="Change a destination", request=DestinationInput, responses=DestinationSerializer)
    def patch(self, request: Request, name: str) -> Response:
        destination = lifecycle.get_destination(self.project, name)
        changes = validated(DestinationInput, request.data, partial=True)
        lifecycle.update_destination(destination, changes, actor=self.actor)
        destination.refresh_from_db()
        return Response(describe(destination))

    @extend_schema(summary="Delete a destination", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        lifecycle.remove_destination(lifecycle.get_destination(self.project, name), actor=self.actor)
        return Response(status=204)


class DestinationTestView(AdminView):
    @extend_schema(
        summary="Send a test record of each signal", request=None, responses=DestinationTestSerializer
    )
    def post(self, request: Request, name: str) -> Response:
        answers = lifecycle.test_destination(lifecycle.get_destination(self.project, name), actor=self.actor)
        return Response({"ok": True, "signals": {name: answer.status for name, answer in answers.items()}})


class ReplayView(AdminView):
    @extend_schema(summary="Send stored lines again", request=ReplayInput, responses={201: ReplaySerializer})
    def post(self, request: Request, name: str) -> Response:
        destination = lifecycle.get_destination(self.project, name)
        replay = replays.start_replay(destination, **validated(ReplayInput, request.data), actor=self.actor)
        return Response(status.describe_replay(replay), 201)


class CancelReplayView(AdminView):
    @extend_schema(summary="Stop a replay", responses={204: None})
    def delete(self, request: Request, name: str, id: str) -> Response:
        replays.cancel_replay(lifecycle.get_destination(self.project, name), id, actor=self.actor)
        return Response(status=204)
