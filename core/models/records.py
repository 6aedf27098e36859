import uuid

from django.db import models
from django.utils import timezone

from core.models.accounts import Project


class AuditEntry(models.Model):
    """It holds names and ids, not foreign keys, so that it outlives all that it speaks of."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    created_at = models.DateTimeField("at", default=timezone.now)
    actor_type = models.CharField(max_length=16)
    actor_id = models.CharField("actor", max_length=200)
    action = models.CharField(max_length=64)
    project_id = models.UUIDField(null=True)
    project_name = models.CharField("project", max_length=100, blank=True)
    app_name = models.CharField("app", max_length=128, blank=True)
    target = models.CharField(max_length=400, blank=True)
    log_read = models.JSONField(null=True)

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [
            models.Index(fields=["project_id", "created_at", "id"], name="audit_project_keyset"),
            models.Index(fields=["created_at"], name="audit_time"),
        ]

    def __str__(self) -> str:
        return f"{self.action} by {self.actor_id}"


class Event(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="events")
    type = models.CharField(max_length=64)
    data = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["project", "created_at", "id"], name="event_project_keyset")]


class Notice(models.Model):
    """Something that the Console tells operators until one of them dismisses it."""

    subject = models.CharField(max_length=400, unique=True)
    message = models.TextField()
    session = models.ForeignKey("Session", models.CASCADE, null=True, related_name="notices")
    created_at = models.DateTimeField(default=timezone.now)
    dismissed_at = models.DateTimeField(null=True)
