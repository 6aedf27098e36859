from django.urls import path

from destinations.api import destinations, webhooks

urlpatterns = [
    path("v1/destinations", destinations.DestinationsView.as_view()),
    path("v1/destinations/<str:name>", destinations.DestinationView.as_view()),
    path("v1/destinations/<str:name>/test", destinations.DestinationTestView.as_view()),
    path("v1/destinations/<str:name>/replay", destinations.ReplayView.as_view()),
    path("v1/destinations/<str:name>/replay/<str:id>", destinations.CancelReplayView.as_view()),
    path("v1/webhooks", webhooks.WebhooksView.as_view()),
    path("v1/webhooks/<str:id>", webhooks.WebhookView.as_view()),
    path("v1/webhooks/<str:id>/test", webhooks.WebhookTestView.as_view()),
    path("v1/webhooks/<str:id>/deliveries", webhooks.WebhookDeliveriesView.as_view()),
]
