"""The Django admin is for reading. Changes go through the Console or the API, which audit them."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from core.models import Account, Allocation, App, AuditEntry, Charge, Instance, Node, Plan, Project, Session

admin.site.site_header = admin.site.site_title = "Sandscope admin"


class ReadOnlyAdmin(admin.ModelAdmin):
    """Shows the listed columns and nothing else, so a new secret field stays hidden by default."""

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.list_display

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = [
        "created_at",
        "actor_type",
        "actor_id",
        "action",
        "project_name",
        "app_name",
        "target",
        "log_read",
    ]
    list_filter = ["action", "actor_type", "actor_id", "project_name", "app_name", "created_at"]
    search_fields = ["actor_id", "project_name", "app_name", "target"]
    date_hierarchy = "created_at"
    ordering = ["-created_at"]


admin.site.register(Account, ReadOnlyAdmin, list_display=["name", "plan", "balance_usd", "created_at"])
admin.site.register(Plan, ReadOnlyAdmin, list_display=[field.name for field in Plan._meta.fields])
admin.site.register(
    Charge,
    ReadOnlyAdmin,
    list_display=["day", "account", "item", "quantity", "charged_usd", "written_off_usd"],
)
admin.site.register(Project, ReadOnlyAdmin, list_display=["name", "id", "account", "created_at"])
admin.site.register(Node, ReadOnlyAdmin, list_display=["name", "id", "last_seen_at", "removed_at"])
admin.site.register(
    Session,
    ReadOnlyAdmin,
    list_display=["id", "name", "project", "mode", "created_at"],
    search_fields=["name"],
)
admin.site.register(
    Allocation, ReadOnlyAdmin, list_display=["id", "session", "provider_type", "state", "created_at"]
)
admin.site.register(
    App, ReadOnlyAdmin, list_display=["name", "project", "created_at"], search_fields=["name"]
)
admin.site.register(
    Instance, ReadOnlyAdmin, list_display=["id", "name", "app", "version", "state", "created_at"]
)
