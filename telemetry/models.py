from django.db import models

from core.models import Instance, Node, Session
from telemetry.tables import CASCADED


class RecentSample(models.Model):
    """A sample that has not been packed into a block yet. `telemetry.samples.Sample` explains its fields."""

    session = models.ForeignKey(Session, related_name="+", **CASCADED)
    allocation_id = models.UUIDField(null=True)
    resolved_ms = models.BigIntegerField()
    started_ns = models.BigIntegerField(null=True)
    cpu_used_us = models.BigIntegerField(null=True)
    cpu_elapsed_us = models.BigIntegerField(null=True)
    cpu_ratio = models.FloatField(null=True)
    capacity_cores = models.FloatField(null=True)
    memory_bytes = models.BigIntegerField(null=True)
    memory_limit_bytes = models.BigIntegerField(null=True)
    memory_spike_bytes = models.BigIntegerField(null=True)
    input_tokens = models.BigIntegerField(null=True)
    output_tokens = models.BigIntegerField(null=True)


class SampleBlock(models.Model):
    """About an hour of one allocation's samples, or of those that a session had with no allocation."""

    session = models.ForeignKey(Session, related_name="+", db_index=False, **CASCADED)
    allocation_id = models.UUIDField(null=True)
    first_ms = models.BigIntegerField()
    last_ms = models.BigIntegerField(db_index=True)
    version = models.SmallIntegerField()
    data = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["session", "last_ms"], name="sample_block_time")]


class Figures(models.Model):
    """What the last sweep found. No figure is indexed, so that a sweep rewrites each row in place."""

    class Status(models.TextChoices):
        OBSERVED = "observed"
        UNAVAILABLE = "unavailable"
        UNSUPPORTED = "unsupported"
        INCONSISTENT = "inconsistent"

    # The allocation or instance that was read.
    compute_id = models.UUIDField(null=True)
    provider_type = models.CharField(max_length=32, blank=True)
    status = models.CharField(max_length=16, choices=Status)
    # An observation's reason, or a sentence that says what is inconsistent.
    reason = models.CharField(max_length=200, blank=True)
    sampled_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    cpu_cores = models.FloatField(null=True)
    cpu_ratio = models.FloatField(null=True)
    capacity_cores = models.FloatField(null=True)
    memory_bytes = models.BigIntegerField(null=True)
    memory_limit_bytes = models.BigIntegerField(null=True)
    memory_ratio = models.FloatField(null=True)
    disk_bytes = models.BigIntegerField(null=True)
    disk_limit_bytes = models.BigIntegerField(null=True)
    # These two cover the whole life of the session or instance.
    peak_cpu_cores = models.FloatField(null=True)
    peak_memory_bytes = models.BigIntegerField(null=True)

    # The provider's own numbers, against which the next reading is measured.
    generation_ns = models.BigIntegerField(null=True)
    clock_ns = models.BigIntegerField(null=True)
    cpu_seconds = models.FloatField(null=True)

    # Since it started, as of the last sample that it gave.
    cpu_periods = models.BigIntegerField(null=True)
    throttled_periods = models.BigIntegerField(null=True)
    throttled_seconds = models.FloatField(null=True)

    class Meta:
        abstract = True


class SessionFigures(Figures):
    session = models.OneToOneField(Session, primary_key=True, related_name="figures", **CASCADED)
    lifecycle_state = models.CharField(max_length=16, blank=True)
    input_tokens = models.BigIntegerField(null=True)
    output_tokens = models.BigIntegerField(null=True)


class InstanceFigures(Figures):
    instance = models.OneToOneField(Instance, primary_key=True, related_name="figures", **CASCADED)


class HostMinute(models.Model):
    """The extremes of a node's heartbeats in one UTC minute, by Core's clock."""

    pk = models.CompositePrimaryKey("node_id", "start")
    node = models.ForeignKey(Node, related_name="+", db_index=False, **CASCADED)
    start = models.DateTimeField()
    cpu_utilization_max = models.FloatField(null=True)
    memory_used_bytes_max = models.BigIntegerField(null=True)
    available_disk_bytes_min = models.BigIntegerField(null=True)


class Sweep(models.Model):
    """The sampler's one row: its lock, its sign of life, and how its last sweep went."""

    alive_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    seconds = models.FloatField(null=True)
    sessions = models.PositiveIntegerField(default=0)
    instances = models.PositiveIntegerField(default=0)
