"""`/v1/webhooks`."""

from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.paging import PageQuery, page_of, paged
from core.api.views import validated
from core.lookups import by_id
from destinations import webhooks
from destinations.api.destinations import AdminView
from destinations.api.inputs import WebhookInput
from destinations.models import Webhook, WebhookDelivery


class WebhookSerializer(serializers.ModelSerializer):
    class Meta:
        model = Webhook
        fields = ["id", "name", "origin", "format", "events", "created_at"]


class NewWebhookSerializer(WebhookSerializer):
    secret = serializers.CharField(read_only=True, help_text="Signs its requests. It is not shown again.")

    class Meta(WebhookSerializer.Meta):
        fields = [*WebhookSerializer.Meta.fields, "secret"]


class WebhookDeliverySerializer(serializers.ModelSerializer):
    event_id = serializers.UUIDField()
    type = serializers.CharField(source="event.type")

    class Meta:
        model = WebhookDelivery
        fields = [
            "id",
            "event_id",
            "type",
            "state",
            "attempts",
            "due_at",
            "last_attempt_at",
            "last_error",
            "created_at",
        ]


class WebhooksView(AdminView):
    @extend_schema(summary="List webhooks", parameters=[PageQuery], responses=page_of(WebhookSerializer))
    def get(self, request: Request) -> Response:
        return paged(request, self.project.webhooks.all(), WebhookSerializer)

    @extend_schema(summary="Create a webhook", request=WebhookInput, responses={201: NewWebhookSerializer})
    def post(self, request: Request) -> Response:
        given = validated(WebhookInput, request.data)
        webhook, secret = webhooks.create_webhook(self.project, given, actor=self.actor)
        return Response({**WebhookSerializer(webhook).data, "secret": secret}, 201)


class OneWebhookView(AdminView):
    def find(self, id: str) -> Webhook:
        return by_id(self.project.webhooks.all(), id)


class WebhookView(OneWebhookView):
    @extend_schema(summary="Read a webhook", responses=WebhookSerializer)
    def get(self, request: Request, id: str) -> Response:
        return Response(WebhookSerializer(self.find(id)).data)

    @extend_schema(summary="Change a webhook", request=WebhookInput, responses=WebhookSerializer)
    def patch(self, request: Request, id: str) -> Response:
        webhook = self.find(id)
        webhooks.update_webhook(
            webhook, validated(WebhookInput, request.data, partial=True), actor=self.actor
        )
        return Response(WebhookSerializer(webhook).data)

    @extend_schema(summary="Delete a webhook", responses={204: None})
    def delete(self, request: Request, id: str) -> Response:
        webhooks.remove_webhook(self.find(id), actor=self.actor)
        return Response(status=204)


class WebhookTestView(OneWebhookView):
    @extend_schema(
        summary="Send a test event",
        request=None,
        responses=inline_serializer("WebhookTest", {"ok": serializers.BooleanField()}),
    )
    def post(self, request: Request, id: str) -> Response:
        webhooks.test_webhook(self.find(id), actor=self.actor)
        return Response({"ok": True})


class WebhookDeliveriesView(OneWebhookView):
    @extend_schema(
        summary="List a webhook's deliveries",
        parameters=[PageQuery],
        responses=page_of(WebhookDeliverySerializer),
    )
    def get(self, request: Request, id: str) -> Response:
        return paged(request, self.find(id).deliveries.select_related("event"), WebhookDeliverySerializer)
