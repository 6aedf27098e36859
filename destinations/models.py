import uuid

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from core.models import App, Event, Project
from core.outbound import parse_url

SIGNALS = ("logs", "metrics", "traces")
# A destination's word for each kind of line, and the line's own.
KINDS = {"output": "output", "requests": "request", "platform": "platform"}
ENDPOINTS = ("endpoint", *(f"{signal}_endpoint" for signal in SIGNALS))
# Before compression. Collectors commonly take 4 MiB or more, and a 413 lowers it for that receiver.
MAX_REQUEST_BYTES = 4_000_000


class Reason(models.TextChoices):
    REJECTED = "rejected", "the receiver rejected them"
    DESTINATION_DOWN = "destination_down", "the receiver was down"
    DESTINATION_SLOW = "destination_slow", "the receiver was too slow"
    EGRESS_STOPPED = "egress_stopped", "the account's egress was stopped"
    EXPORTER_DOWN = "exporter_down", "no worker ran in time"
    NODE_BUFFER = "node_buffer", "they were evicted before export"


class Destination(models.Model):
    class Protocol(models.TextChoices):
        PROTOBUF = "http/protobuf", "Protobuf"
        JSON = "http/json", "JSON"

    class Compression(models.TextChoices):
        GZIP = "gzip", "gzip"
        NONE = "none"

    class Temporality(models.TextChoices):
        CUMULATIVE = "cumulative"
        DELTA = "delta"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="destinations")
    name = models.CharField(max_length=128)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    endpoint = models.CharField(max_length=2000, blank=True)
    logs_endpoint = models.CharField(max_length=2000, blank=True)
    metrics_endpoint = models.CharField(max_length=2000, blank=True)
    traces_endpoint = models.CharField(max_length=2000, blank=True)
    protocol = models.CharField(max_length=16, choices=Protocol, default=Protocol.PROTOBUF)
    compression = models.CharField(max_length=16, choices=Compression, default=Compression.GZIP)
    temporality = models.CharField(max_length=16, choices=Temporality, default=Temporality.CUMULATIVE)
    signals = ArrayField(models.CharField(max_length=16))
    kinds = ArrayField(models.CharField(max_length=16))
    # Names, since an app may be made later. Null is all of the project's.
    apps = ArrayField(models.CharField(max_length=128), null=True, blank=True)
    header_names = ArrayField(models.CharField(max_length=256), default=list, editable=False)
    # The headers, encrypted.
    sealed = models.TextField(editable=False)
    # Whether an attempt has had a 2xx since its endpoints or headers were last set.
    connected = models.BooleanField(default=False, editable=False)
    # Whether the last event about it said that it is failing.
    failing = models.BooleanField(default=False, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_destination_per_name")]

    def __str__(self) -> str:
        return self.name

    def url(self, signal: str) -> str:
        if own := getattr(self, f"{signal}_endpoint"):
            return own
        base = parse_url(self.endpoint)
        return str(base.with_path(f"{base.raw_path.rstrip('/')}/v1/{signal}", encoded=True, keep_query=True))

    def chosen_apps(self) -> models.QuerySet[App]:
        apps = App.objects.filter(project_id=self.project_id)
        return apps if self.apps is None else apps.filter(name__in=self.apps)


class Feed(models.Model):
    """The sending of one signal, or of one replay, to one destination. Each fails and waits on its own."""

    class State(models.TextChoices):
        OK = "ok"
        RETRYING = "retrying"
        FAILING = "failing"

    REPLAY = "replay"

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="feeds")
    # One of SIGNALS, or REPLAY.
    source = models.CharField(max_length=16)
    created_at = models.DateTimeField(default=timezone.now)

    lease = models.UUIDField(null=True)
    leased_until = models.DateTimeField(default=timezone.now)
    ran_at = models.DateTimeField(default=timezone.now)
    retry_at = models.DateTimeField(default=timezone.now)
    max_bytes = models.PositiveIntegerField(default=MAX_REQUEST_BYTES)

    state = models.CharField(max_length=16, choices=State, default=State.OK)
    attempts = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    last_success_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)
    last_error_at = models.DateTimeField(null=True)
    # What last kept it from sending, and until when. It explains the loss of what was waiting then.
    hindrance = models.CharField(max_length=32, choices=Reason, blank=True)
    hindered_until = models.DateTimeField(null=True)

    # Traces: the last span number dealt with. Metrics: Unix seconds up to which they are.
    position = models.BigIntegerField(default=0)
    # Records given up. For traces, add the project's count of spans that nodes dropped: this starts at
    # minus that count.
    dropped = models.BigIntegerField(default=0)
    # Metrics: what each series had reached, as `destinations.sources.metrics` keeps it.
    totals = models.BinaryField(default=b"")
    # The time range of lines, in Unix nanoseconds. A replay: those to send. Logs: those given up and not
    # yet replayed.
    since = models.BigIntegerField(null=True)
    until = models.BigIntegerField(null=True)
    sent = models.BigIntegerField(default=0)
    not_sent = models.BigIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["destination", "source"], condition=~models.Q(source="replay"), name="one_feed_each"
            )
        ]

    @property
    def signal(self) -> str:
        return "logs" if self.source == self.REPLAY else self.source


class LogCursor(models.Model):
    """The last line of an app's log that a feed has dealt with. A log that has none is new."""

    feed = models.ForeignKey(Feed, models.CASCADE, db_index=False, related_name="cursors")
    log = models.ForeignKey("logs.Log", models.CASCADE, related_name="export_cursors")
    sequence = models.BigIntegerField()
    # Where a replay ends.
    ceiling = models.BigIntegerField(null=True)
    # The log that has waited longest goes first, so a busy one cannot starve the rest.
    moved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["feed", "log"], name="one_cursor_per_log")]


class Tally(models.Model):
    """How many records of one signal met one end on one UTC day."""

    SENT = "sent"

    destination = models.ForeignKey(Destination, models.CASCADE, db_index=False, related_name="tallies")
    day = models.DateField()
    signal = models.CharField(max_length=16)
    # SENT, or a `Reason`.
    outcome = models.CharField(max_length=32)
    count = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["destination", "day", "signal", "outcome"], name="one_tally")
        ]


class Webhook(models.Model):
    class Format(models.TextChoices):
        JSON = "json", "JSON"
        SLACK = "slack"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="webhooks")
    name = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    # The URL's scheme, host and port. The rest is often a credential, as Slack's is.
    origin = models.CharField(max_length=2000, editable=False)
    # The URL and the signing secret, encrypted.
    sealed = models.TextField(editable=False)
    format = models.CharField(max_length=16, choices=Format, default=Format.JSON)
    # Event types, where `*` stands for any text.
    events = ArrayField(models.CharField(max_length=64))

    def __str__(self) -> str:
        return self.name or self.origin


class WebhookDelivery(models.Model):
    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    webhook = models.ForeignKey(Webhook, models.CASCADE, db_index=False, related_name="deliveries")
    event = models.ForeignKey(Event, models.CASCADE, related_name="deliveries")
    created_at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    attempts = models.PositiveIntegerField(default=0)
    # Null once it has ended. While an attempt is under way, the end of its lease.
    due_at = models.DateTimeField(null=True, default=timezone.now)
    last_attempt_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["webhook", "created_at", "id"], name="delivery_keyset"),
            models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="delivery_due"),
        ]
