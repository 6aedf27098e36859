from django.db import models

from core.models import Node


class SpoolMark(models.Model):
    """How much of a node's spool is stored. It is committed with the lines."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="spool_marks")
    spool = models.UUIDField()
    offset = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["node", "spool"], name="one_mark_per_spool")]


class SourceMark(models.Model):
    """Where a node had got to in a container's log, for a node that has lost its own record."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="source_marks")
    source = models.CharField(max_length=100)
    spool = models.UUIDField()
    position = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["node", "source"], name="one_mark_per_source")]


class Absence(models.Model):
    """The last time that a node was seen before its logs were given a gap for its going away."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True)
    since = models.DateTimeField()
