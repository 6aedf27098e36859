from django.contrib.postgres.fields import ArrayField
from django.db import models

from core.models import App

# `figures` is a `Figures` as a MessagePack map. Starts are Unix seconds, on a whole minute.
FORMAT = 1


class Fresh(models.Model):
    """What one writer added, for any number of apps. A task soon folds it into tallies.

    Writers must not wait for each other, so it is one row with no foreign key. Readers skip deleted apps.
    """

    format = models.PositiveSmallIntegerField(default=FORMAT)
    app_ids = ArrayField(models.UUIDField())
    starts = ArrayField(models.BigIntegerField())
    figures = ArrayField(models.BinaryField())


class Noted(models.Model):
    """The request lines of one write, as `counting.REQUEST` records. The same task counts them."""

    format = models.PositiveSmallIntegerField(default=FORMAT)
    app_ids = ArrayField(models.UUIDField())
    requests = models.BinaryField()


class Tally(models.Model):
    """An app's figures for one minute or one hour."""

    app = models.ForeignKey(App, models.CASCADE, db_index=False, related_name="+")
    # In seconds.
    width = models.PositiveSmallIntegerField()
    start = models.BigIntegerField()
    format = models.PositiveSmallIntegerField(default=FORMAT)
    figures = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["app", "width", "start"], name="one_tally_per_bucket")]
        indexes = [models.Index(fields=["width", "start"], name="tally_age")]
