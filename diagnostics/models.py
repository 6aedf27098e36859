from datetime import timedelta
from typing import ClassVar

from django.db import models

from core.models import Project, Session

# Together with a user's id these fit one index entry, even in four-byte characters.
MAX_ID = 200
MAX_AGENT = 128
MAX_PROVIDER = 64
MAX_MODEL = 200


class Status(models.TextChoices):
    SUCCESS = "success"
    WARNING = "warning"
    ERROR = "error"


# These are rare, so a list of them needs an index of its own.
_TROUBLED = models.Q(status__in=["warning", "error"])


class AgentConfig(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="agent_configs")
    agent_id = models.CharField(max_length=MAX_AGENT)
    # Canonical JSON, kept as text because its revision is the hash of these very bytes.
    config = models.TextField(default="{}")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "agent_id"], name="one_config_per_agent")]

    def __str__(self) -> str:
        return self.agent_id


class Run(models.Model):
    """Write runs, receipts and calls only through `diagnostics.usage.runs`, which keeps the rollups true."""

    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="runs")
    user_id = models.CharField(max_length=200)
    external_id = models.CharField(max_length=MAX_ID)
    # Empty for a reported run. One read from OTLP has `otlp:` and the session that sent it, so that a
    # conversation resumed in another session is another run.
    origin = models.CharField(max_length=48, blank=True)
    agent_id = models.CharField(max_length=MAX_AGENT)
    # When the span that named the agent began. Null while the name is only the app's.
    agent_named_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField()
    session = models.ForeignKey(Session, models.SET_NULL, null=True, related_name="runs")
    # The parent's external id, which need not have been reported. Empty for a root Turn.
    parent_id = models.CharField(max_length=MAX_ID, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["external_id", "project", "user_id", "origin"], name="one_run")
        ]
        indexes = [models.Index(fields=["project", "user_id", "started_at"], name="run_start")]


class Receipt(models.Model):
    """One model request. Its token counts are all null when it recorded no usage."""

    # Receipts and calls go with their project and not their run, so that no deletion loads them.
    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="receipts")
    run = models.ForeignKey(Run, models.DO_NOTHING, db_index=False, related_name="receipts")
    external_id = models.CharField(max_length=MAX_ID)
    at = models.DateTimeField()
    provider = models.CharField(max_length=MAX_PROVIDER)
    model = models.CharField(max_length=MAX_MODEL)
    status = models.CharField(max_length=8, choices=Status, blank=True)
    # Input that was neither read from the cache nor written to it.
    input_tokens = models.PositiveBigIntegerField(null=True)
    output_tokens = models.PositiveBigIntegerField(null=True)
    cache_read_tokens = models.PositiveBigIntegerField(null=True)
    cache_write_tokens = models.PositiveBigIntegerField(null=True)
    cost_usd = models.DecimalField(max_digits=24, decimal_places=12, null=True)
    # From list prices, and only where no cost was recorded.
    estimated_usd = models.DecimalField(max_digits=24, decimal_places=12, null=True)
    # Its usage turned out to repeat that of spans beneath it, and stays uncounted if it is sent again.
    repeats = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "external_id"], name="one_receipt")]
        indexes = [
            models.Index(fields=["project", "at"], name="receipt_time"),
            models.Index(fields=["status"], condition=_TROUBLED, name="receipt_trouble"),
        ]


class ToolCall(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="tool_calls")
    # Its run's, copied so that one index gives a user's latest calls.
    user_id = models.CharField(max_length=200)
    run = models.ForeignKey(Run, models.DO_NOTHING, db_index=False, related_name="tool_calls")
    receipt = models.ForeignKey(
        Receipt, models.DO_NOTHING, null=True, db_index=False, db_constraint=False, related_name="+"
    )
    external_id = models.CharField(max_length=MAX_ID)
    at = models.DateTimeField()
    tool_name = models.CharField(max_length=MAX_ID)
    status = models.CharField(max_length=8, choices=Status, blank=True)
    duration_ms = models.FloatField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "external_id"], name="one_tool_call")]
        indexes = [
            models.Index(fields=["project", "user_id", "at", "id"], name="tool_call_user_time"),
            models.Index(fields=["project", "at", "id"], name="tool_call_project_time"),
            models.Index(fields=["at", "id"], name="tool_call_time"),
            models.Index(fields=["status", "at", "id"], condition=_TROUBLED, name="tool_call_trouble"),
        ]


class AwaitedSpan(models.Model):
    """A span that has not arrived yet, beneath which usage has been counted."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    trace_id = models.CharField(max_length=32)
    span_id = models.CharField(max_length=16)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace_id", "span_id", "project"], name="one_awaited")]


class Rollup(models.Model):
    """Sums over the receipts that share a bucket of time and every other column of `KEY`."""

    WIDTH: ClassVar[timedelta]
    KEY: ClassVar[list[str]]

    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="+")
    at = models.DateTimeField()
    user_id = models.CharField(max_length=200)

    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cache_read_tokens = models.BigIntegerField()
    cache_write_tokens = models.BigIntegerField()
    cost_usd = models.DecimalField(max_digits=32, decimal_places=12)
    estimated_usd = models.DecimalField(max_digits=32, decimal_places=12)
    queries = models.BigIntegerField()
    costed_queries = models.BigIntegerField()
    estimated_queries = models.BigIntegerField()

    class Meta:
        abstract = True


_KEY = ["project_id", "at", "user_id", "agent_id", "provider", "model"]


class ModelRollup(Rollup):
    agent_id = models.CharField(max_length=MAX_AGENT)
    provider = models.CharField(max_length=MAX_PROVIDER)
    model = models.CharField(max_length=MAX_MODEL)

    class Meta:
        abstract = True


class RunRollup(ModelRollup):
    """Also bucketed by when the run started, which is what the summary's `since` goes by."""

    KEY = [*_KEY, "started_at"]

    started_at = models.DateTimeField()

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=[*_KEY, "started_at"], name="one_%(class)s")]
        indexes = [models.Index(fields=["project", "user_id", "started_at"], name="%(class)s_start")]


class DayUsage(RunRollup):
    WIDTH = timedelta(days=1)


class QuarterUsage(RunRollup):
    # Every time zone's midnight is on a quarter of an hour.
    WIDTH = timedelta(minutes=15)


class SessionUsage(ModelRollup):
    WIDTH = timedelta(days=1)
    KEY = [*_KEY, "session_id", "root"]

    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="+")
    root = models.BooleanField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=[*_KEY, "session_id", "root"], name="one_sessionusage", nulls_distinct=False
            )
        ]


class SessionDay(Rollup):
    """`SessionUsage` summed over agents and models, for ranking many sessions."""

    WIDTH = timedelta(days=1)
    KEY = ["project_id", "at", "user_id", "session_id"]

    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project_id", "at", "user_id", "session_id"],
                name="one_sessionday",
                nulls_distinct=False,
            )
        ]


class Monitor(models.Model):
    """A project's network monitor. `state` is a `diagnostics.network.state.State`."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="monitor")
    state = models.JSONField()
    probed_at = models.DateTimeField(null=True)


class ProbeTarget(models.Model):
    """A provider that may be probed while the project's network is not well."""

    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="probe_targets")
    provider = models.CharField(max_length=MAX_PROVIDER)
    url = models.CharField(max_length=2000)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "provider"], name="one_probe_target")]

    def __str__(self) -> str:
        return self.provider
