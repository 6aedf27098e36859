from django.db import models

from core.models import App, Project, Session


class SpanCounter(models.Model):
    """Writers lock a project's row while they number its spans, so number order is commit order."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True)
    sequence = models.BigIntegerField(default=0)
    # How many spans nodes have given up before Core had them.
    dropped = models.BigIntegerField(default=0)


class Span(models.Model):
    # `record` is a `SpanRecord` as a MessagePack map.
    FORMAT = 1

    project = models.ForeignKey(Project, models.CASCADE, db_index=False, related_name="spans")
    app = models.ForeignKey(App, models.CASCADE, db_index=False, related_name="spans")
    session = models.ForeignKey(Session, models.CASCADE, null=True, db_index=False, related_name="spans")
    sequence = models.BigIntegerField()
    received_at = models.DateTimeField()
    trace_id = models.BinaryField(max_length=16)
    span_id = models.BinaryField(max_length=8)
    format = models.PositiveSmallIntegerField(default=FORMAT)
    record = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace_id", "span_id", "project"], name="one_span")]
        indexes = [
            models.Index(fields=["project", "sequence"], name="span_sequence"),
            models.Index(fields=["app", "received_at"], name="span_age"),
            models.Index(fields=["session"], condition=models.Q(session__isnull=False), name="span_session"),
        ]
