from django.urls import path

from console.exports import destinations, webhooks

urlpatterns = [
    path("destinations", destinations.listing, name="destinations"),
    path("destinations/new", destinations.edit, name="destination-new"),
    path("destinations/webhooks", webhooks.listing, name="webhooks"),
    path("destinations/webhooks/<str:id>", webhooks.detail, name="webhook"),
    path("destinations/webhooks/<str:id>/test", webhooks.test, name="webhook-test"),
    path("destinations/webhooks/<str:id>/delete", webhooks.remove, name="webhook-delete"),
    path("destinations/<str:id>", destinations.detail, name="destination"),
    path("destinations/<str:id>/edit", destinations.edit, name="destination-edit"),
    path("destinations/<str:id>/test", destinations.test, name="destination-test"),
    path("destinations/<str:id>/delete", destinations.remove, name="destination-delete"),
    path("destinations/<str:id>/replay", destinations.replay, name="destination-replay"),
    path("destinations/<str:id>/replay/<str:replay_id>/stop", destinations.cancel_replay, name="replay-stop"),
]
