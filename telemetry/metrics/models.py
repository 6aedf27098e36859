from django.db import models

from core.models import App


class Tally(models.Model):
    """Figures of one app. Writers only insert fresh rows, which a task folds into minutes and hours."""

    # `figures` is a `Figures` as a MessagePack map.
    FORMAT = 1

    class Width(models.IntegerChoices):
        FRESH = 0
        MINUTE = 60
        HOUR = 3600

    app = models.ForeignKey(App, models.CASCADE, db_index=False, related_name="+")
    width = models.PositiveSmallIntegerField(choices=Width, default=Width.FRESH)
    # Unix seconds, on a whole minute.
    start = models.BigIntegerField()
    format = models.PositiveSmallIntegerField(default=FORMAT)
    figures = models.BinaryField()

    class Meta:
        indexes = [
            models.Index(fields=["app", "width", "start"], name="tally_of_app"),
            models.Index(fields=["width", "start"], name="tally_age"),
        ]
