import uuid

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from core.models.accounts import Project
from core.models.compute import Compute, Node


class App(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="apps")
    name = models.CharField(max_length=128)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    log_output = models.BooleanField(default=True)
    log_keep = models.BooleanField(default=True)
    log_mask_secrets = models.BooleanField(default=True)
    # Null follows the plan, which is also the most that it can be.
    log_retention_days = models.PositiveIntegerField(null=True, blank=True)
    request_sample_rate = models.FloatField(default=1.0)
    request_keep_errors = models.BooleanField(default=True)
    trace_sample_rate = models.FloatField(default=0.0)
    trace_trust_incoming = models.BooleanField(default=False)
    # Whether agents' prompts, completions and tool content are stored.
    keep_agent_content = models.BooleanField(default=False)

    hosts = ArrayField(models.CharField(max_length=253), default=list, blank=True)
    lifecycle = models.JSONField(null=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_app_per_name")]

    def __str__(self) -> str:
        return self.name


class Instance(Compute):
    """One copy of an app: a discovered container, or a registered address with no provider."""

    class State(models.TextChoices):
        RUNNING = "running"
        PAUSED = "paused"
        STOPPED = "stopped"
        REMOVED = "removed"

    app = models.ForeignKey(App, models.CASCADE, related_name="instances")
    state = models.CharField(max_length=16, choices=State, default=State.RUNNING)
    version = models.CharField(max_length=255, blank=True)
    # `host:port` as its node reaches it. Empty when it declared none, and then it takes no requests.
    address = models.CharField(max_length=300, blank=True)
    # Whether the app's lifecycle may stop and wake it.
    managed = models.BooleanField(default=False, editable=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["provider_type", "node", "native_id"],
                condition=~models.Q(native_id=""),
                name="one_instance_per_compute",
            )
        ]

    def __str__(self) -> str:
        """What its log lines carry as `instance`."""
        return self.name or str(self.id)


class LogKeeping(models.Model):
    """One machine's last report of whether an app's output is kept for good: an entry of `logs_state`."""

    app = models.ForeignKey(App, models.CASCADE, related_name="logs_state")
    node = models.ForeignKey(Node, models.CASCADE)
    # `over_plan` or `setting`; empty while output is kept.
    reason = models.CharField(max_length=16, blank=True)
    since = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["app", "node"], name="one_keeping_per_machine")]
