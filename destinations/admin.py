from django.contrib import admin

from core.admin import ReadOnlyAdmin
from destinations.models import Destination, Webhook


@admin.register(Destination)
class DestinationAdmin(ReadOnlyAdmin):
    list_display = ["name", "project", "endpoint", "signals", "header_names", "failing", "created_at"]


@admin.register(Webhook)
class WebhookAdmin(ReadOnlyAdmin):
    list_display = ["origin", "name", "project", "format", "events", "created_at"]
