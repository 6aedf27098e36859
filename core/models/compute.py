import uuid
from datetime import timedelta

from django.db import models
from django.utils import timezone

from core.models.accounts import Project

# Heartbeats come every 10 s, so this forgives three in a row.
HEARTBEAT_TIMEOUT = timedelta(seconds=45)


class Node(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, unique=True, null=True, editable=False)
    is_local = models.BooleanField(default=False, editable=False)
    # Apart from the list, so that deleting a node's last project does not open all the others to it.
    limited = models.BooleanField(default=False)
    projects = models.ManyToManyField(Project, blank=True, related_name="nodes")
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    removed_at = models.DateTimeField(null=True, editable=False)

    # The rest is what its connection last reported. The channel is empty while there is none.
    channel = models.CharField(max_length=200, default="", editable=False)
    generation = models.PositiveIntegerField(default=0, editable=False)
    last_seen_at = models.DateTimeField(null=True, editable=False)
    clock_skew_seconds = models.FloatField(null=True, editable=False)
    core_url = models.CharField(max_length=2000, default="", editable=False)
    machine_id = models.CharField(max_length=200, default="", editable=False)
    provider = models.CharField(max_length=32, default="docker", editable=False)
    provider_ready = models.BooleanField(default=False, editable=False)
    diagnostic = models.CharField(max_length=64, default="", editable=False)
    host = models.JSONField(default=dict, editable=False)
    status = models.JSONField(default=dict, editable=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["is_local"], condition=models.Q(is_local=True), name="one_local_node"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def online(self) -> bool:
        seen = self.last_seen_at
        return bool(self.channel) and seen is not None and timezone.now() - seen < HEARTBEAT_TIMEOUT

    def may_serve(self, project: Project) -> bool:
        return not self.limited or self.projects.filter(id=project.id).exists()


class Session(models.Model):
    class Mode(models.TextChoices):
        NONE = "none"
        SELF_HOSTED = "self_hosted"
        HOSTED = "openai_hosted"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="sessions")
    mode = models.CharField(max_length=16, choices=Mode)
    environment_id = models.UUIDField(null=True, editable=False)
    name = models.CharField(max_length=255, blank=True)
    metadata = models.JSONField(default=dict, blank=True)
    discovered = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    # Measured usage over its root Turns; null until some is reported. Input includes the cache.
    input_tokens = models.PositiveBigIntegerField(null=True, editable=False)
    output_tokens = models.PositiveBigIntegerField(null=True, editable=False)

    class Meta:
        indexes = [
            models.Index(fields=["created_at", "id"], name="session_keyset"),
            models.Index(fields=["project", "created_at", "id"], name="session_project_keyset"),
        ]

    def __str__(self) -> str:
        return self.name or str(self.id)


class Compute(models.Model):
    """A container, microVM or process: what a session's allocation and an app's instance share."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    provider_type = models.CharField(max_length=32, blank=True)
    # Null for a cloud provider.
    node = models.ForeignKey(Node, models.PROTECT, null=True, blank=True, related_name="%(class)ss")
    native_id = models.CharField(max_length=255, blank=True)
    name = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    ended_at = models.DateTimeField(null=True, editable=False)
    # What its provider said of its life and end, such as the exit code and OOM kills.
    evidence = models.JSONField(default=dict, editable=False)
    # Why its output cannot be read, if it cannot.
    log_problem = models.CharField(max_length=255, blank=True, editable=False)

    class Meta:
        abstract = True


class Allocation(Compute):
    class State(models.TextChoices):
        CREATING = "creating"
        RUNNING = "running"
        QUIESCING = "quiescing"
        SUSPENDING = "suspending"
        SUSPENDED = "suspended"
        RESUMING = "resuming"
        WAKING = "waking"
        CLEANUP_PENDING = "cleanup_pending"
        RELEASED = "released"

    ENDED = (State.CLEANUP_PENDING, State.RELEASED)

    session = models.ForeignKey(Session, models.CASCADE, related_name="allocations")
    state = models.CharField(max_length=16, choices=State)
    # Discovery keeps the state of what it found; whoever registered an allocation keeps that one's.
    discovered = models.BooleanField(default=False, editable=False)
    # The session that the compute's own label or metadata names, if it names one.
    claimed_session = models.CharField(max_length=255, blank=True, editable=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["provider_type", "node", "native_id"],
                name="one_allocation_per_compute",
                nulls_distinct=False,
            )
        ]

    def __str__(self) -> str:
        return f"{self.provider_type} {self.name or self.id}"


class Dismissal(models.Model):
    """Compute whose owner was deleted, and that must not be discovered again."""

    provider_type = models.CharField(max_length=32)
    node = models.ForeignKey(Node, models.CASCADE, null=True)
    native_id = models.CharField(max_length=255)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["provider_type", "node", "native_id"],
                name="one_dismissal_per_compute",
                nulls_distinct=False,
            )
        ]
