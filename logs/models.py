"""Times in `BigIntegerField`s are nanoseconds since 1970, as in the lines themselves."""

import secrets
from datetime import timedelta

from django.db import models
from django.utils import timezone

from core.models import Account, App, Session

RECEIPT_LIFE = timedelta(hours=24)


def new_log_id() -> int:
    """Random, so that even a restored backup never gives a second log the id in an old cursor."""
    return secrets.randbelow(2**53 - 1) + 1


class Log(models.Model):
    """The lines of an app, or of one command of a session."""

    id = models.BigIntegerField(primary_key=True, default=new_log_id, editable=False)
    app = models.OneToOneField(App, models.CASCADE, null=True, related_name="log")
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="logs", db_index=False)
    command = models.CharField(max_length=128, blank=True)

    # The sequence number of its last line.
    head = models.BigIntegerField(default=0)
    # The highest sequence number lost to retention or the size cap, as opposed to deleted by a user.
    evicted_through = models.BigIntegerField(default=0)
    # Deletions whose lines are hidden but not yet rewritten away: `logs.windows.Hidden`, as objects.
    hidden = models.JSONField(default=list)
    # What its last `logs.keep_off` line said. Empty while lines are kept for good.
    keep_reason = models.CharField(max_length=16, blank=True)
    # The instances that have printed the start of a private key, and not yet its end.
    open_keys = models.JSONField(default=list)
    # The version named by its last `version.serving` line.
    serving_version = models.CharField(max_length=255, blank=True)

    # Unbilled byte-seconds at time t are `billed_bytes * t - billed_moment`. So whatever adds or
    # removes bytes adds that change, times its own time in seconds, to the moment.
    billed_bytes = models.BigIntegerField(default=0)
    billed_moment = models.DecimalField(max_digits=38, decimal_places=0, default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["session", "command"], name="one_log_per_command"),
            models.CheckConstraint(
                condition=models.Q(app__isnull=True) ^ models.Q(session__isnull=True), name="one_log_owner"
            ),
        ]

    @property
    def owner(self) -> App | Session:
        owner = self.app or self.session
        assert owner is not None
        return owner


class Piece(models.Model):
    """Some lines of one log. Its sequence range overlaps no other piece's, and its lines never change."""

    log = models.ForeignKey(Log, models.CASCADE, db_index=False)
    format = models.SmallIntegerField()
    first_seq = models.BigIntegerField()
    last_seq = models.BigIntegerField()
    lines = models.IntegerField()
    first_ts = models.BigIntegerField()
    last_ts = models.BigIntegerField()
    first_received = models.BigIntegerField()
    last_received = models.BigIntegerField()
    # False for lines that stay only for an hour.
    kept = models.BooleanField()
    billed_bytes = models.BigIntegerField()
    # Its size in memory, and where it is stored.
    raw_bytes = models.BigIntegerField()
    stored_bytes = models.BigIntegerField()
    data = models.BinaryField()

    class Meta:
        abstract = True


class Batch(Piece):
    """One write, as `logs.batches` encodes it. Compaction soon merges it into a block."""

    # A batch is inserted only under its log's lock, which deleting the log takes first.
    log = models.ForeignKey(Log, models.CASCADE, db_index=False, db_constraint=False)
    # Whether its lines count as kept in the log's usage. They enter `Usage` when the batch is removed,
    # which spares each write a row for each log.
    counted = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["log", "last_seq"], name="batch_sequence")]


class Block(Piece):
    """A Parquet file: in `data`, or once sealed, in long-term storage under the name in `file`."""

    file = models.CharField(max_length=100, blank=True)
    # One `logs.blocks.GROUP` record for each row group, and the bits of `logs.sketch`.
    groups = models.BinaryField()
    sketch = models.BinaryField()
    sketch_pages = models.IntegerField()
    sketch_page_bytes = models.IntegerField()

    class Meta:
        indexes = [models.Index(fields=["log", "last_seq"], name="block_sequence")]


class StoredFile(models.Model):
    """A file in long-term storage. It outlives its block, however that goes, until the file is removed."""

    name = models.CharField(max_length=100, primary_key=True)
    created_at = models.DateTimeField(default=timezone.now)
    # False while it is being written, when no block names it yet.
    attached = models.BooleanField(default=False)


class Usage(models.Model):
    """What became of the lines that a log received on one UTC day, but for those in counted batches."""

    class Fate(models.TextChoices):
        KEPT = "kept"
        NOT_KEPT = "not_kept"
        DROPPED = "dropped"

    pk = models.CompositePrimaryKey("log_id", "day", "fate", "reason")
    log = models.ForeignKey(Log, models.CASCADE, db_index=False, db_constraint=False, related_name="usage")
    day = models.DateField()
    fate = models.CharField(max_length=8, choices=Fate)
    reason = models.CharField(max_length=32, blank=True)
    lines = models.BigIntegerField()
    bytes = models.BigIntegerField()


class Allowance(models.Model):
    """How much of its plan's daily bytes an account has used. Deleting an app gives none back."""

    account = models.OneToOneField(Account, models.CASCADE, primary_key=True, related_name="+")
    day = models.DateField()
    bytes = models.BigIntegerField()


class Receipt(models.Model):
    """The answer given to a write with an `Idempotency-Key`."""

    log = models.ForeignKey(Log, models.CASCADE, db_index=False)
    key_digest = models.BinaryField()
    body_digest = models.BinaryField()
    answer = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["log", "key_digest"], name="one_receipt_per_key")]


class Trim(models.Model):
    """A removed instance whose output is yet to be cut down to what its plan keeps."""

    log = models.ForeignKey(Log, models.CASCADE)
    instance = models.CharField(max_length=255)
    # The log's head at the time. A later instance may have the same name.
    through = models.BigIntegerField(default=0)
    keep_bytes = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
