from django.db import models

from core.models import Instance, Project, Session
from telemetry.tables import CASCADED


class Milestone(models.Model):
    """Something that happened to a session's allocation or an app's instance."""

    STARTED, OUT_OF_MEMORY, ENDED = "started", "out_of_memory", "ended"

    session = models.ForeignKey(Session, null=True, related_name="milestones", **CASCADED)
    instance = models.ForeignKey(Instance, null=True, related_name="milestones", **CASCADED)
    compute_id = models.UUIDField()
    # One of the three above, or the state that an allocation entered.
    event = models.CharField(max_length=16)
    # Tells it from others of its event, so that evidence can be noted any number of times.
    key = models.CharField(max_length=40)
    at = models.DateTimeField(db_index=True)
    cause = models.CharField(max_length=16, blank=True)
    exit_code = models.BigIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["compute_id", "event", "key"], name="one_milestone")]


class Price(models.Model):
    """What an hour of a provider's compute costs. The three parts add up."""

    # Stands for every provider type that has no price of its own.
    DEFAULT = "default"

    provider_type = models.CharField(max_length=32, primary_key=True)
    usd_per_hour = models.DecimalField(max_digits=27, decimal_places=15, default=0)
    usd_per_core_hour = models.DecimalField(max_digits=27, decimal_places=15, default=0)
    usd_per_gib_hour = models.DecimalField(max_digits=27, decimal_places=15, default=0)

    def __str__(self) -> str:
        return self.provider_type


class ComputeDay(models.Model):
    """An allocation's running time on one UTC day. It outlives its session, as the project's spend does."""

    MEASURES = (
        "seconds",
        "core_seconds",
        "gib_seconds",
        "idle_seconds",
        "idle_core_seconds",
        "idle_gib_seconds",
        "unknown_seconds",
    )

    pk = models.CompositePrimaryKey("allocation_id", "day")
    allocation_id = models.UUIDField()
    day = models.DateField(db_index=True)
    project = models.ForeignKey(Project, related_name="+", **CASCADED)
    session_id = models.UUIDField(db_index=True)
    provider_type = models.CharField(max_length=32)

    seconds = models.FloatField(default=0)
    core_seconds = models.FloatField(default=0)
    gib_seconds = models.FloatField(default=0)
    idle_seconds = models.FloatField(default=0)
    idle_core_seconds = models.FloatField(default=0)
    idle_gib_seconds = models.FloatField(default=0)
    # It ran, but no samples say whether it worked.
    unknown_seconds = models.FloatField(default=0)


class Activity(models.Model):
    """Where the metering of a session's current allocation stands."""

    session = models.OneToOneField(Session, primary_key=True, related_name="activity", **CASCADED)
    compute_id = models.UUIDField()
    first_observed_at = models.DateTimeField(null=True)
    counted_until = models.DateTimeField(null=True)
    # False once it was seen paused or ended, until it is observed again.
    running = models.BooleanField(default=True)
    idle_since = models.DateTimeField(null=True)
    # What it is charged for: its limits or, where it has none, what it last used.
    cores = models.FloatField(default=0)
    gib = models.FloatField(default=0)
    limit_cores = models.FloatField(null=True)
    limit_bytes = models.BigIntegerField(null=True)


class AgentMark(models.Model):
    """One row: the last receipt and tool call that metering has taken into account."""

    receipt_id = models.BigIntegerField(default=0)
    tool_call_id = models.BigIntegerField(default=0)
