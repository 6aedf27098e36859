import uuid

from django.db import models
from django.utils import timezone

from core.models import Project


class Rule(models.Model):
    """`diagnostics.alerts.kinds` says what the threshold and the window mean for each kind."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # Null for the operator's rules that cover every project.
    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="alert_rules")
    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=16)
    enabled = models.BooleanField(default=True)
    threshold = models.FloatField(null=True)
    hold_seconds = models.PositiveIntegerField(default=0)
    window_seconds = models.PositiveIntegerField(null=True)
    # Narrows it to the apps of this name.
    app = models.CharField(max_length=128, blank=True)
    contains = models.CharField(max_length=1000, blank=True)
    period = models.CharField(max_length=8, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        return self.name


class Alert(models.Model):
    """One spell in which a rule held for one subject. Names are copies, so it outlives both."""

    class State(models.TextChoices):
        PENDING = "pending"
        FIRING = "firing"
        RESOLVED = "resolved"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    rule = models.ForeignKey(Rule, models.SET_NULL, null=True, related_name="alerts")
    rule_name = models.CharField(max_length=200)
    kind = models.CharField(max_length=16)
    # A node's alerts are in the operator's own project.
    project = models.ForeignKey(Project, models.CASCADE, related_name="alerts")
    # `session`, `instance`, `app`, `node` or `project`.
    subject_type = models.CharField(max_length=16)
    subject_id = models.UUIDField(db_index=True)
    subject_name = models.CharField(max_length=255)
    # For an app or an instance.
    app = models.CharField(max_length=128, blank=True)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING, db_index=True)
    message = models.TextField()
    value = models.FloatField(null=True)
    # When the condition was first seen.
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    fired_at = models.DateTimeField(null=True)
    # Since when the condition has been absent, while it still fires.
    cleared_at = models.DateTimeField(null=True)
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["rule", "subject_id"], condition=models.Q(resolved_at=None), name="one_open_alert"
            )
        ]
