import uuid
from decimal import Decimal
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone


def _term() -> Any:
    return models.DecimalField(
        max_digits=18, decimal_places=9, null=True, blank=True, validators=[MinValueValidator(Decimal(0))]
    )


class Plan(models.Model):
    """Limits and prices. A null limit is no limit, and a null price means that more cannot be bought."""

    name = models.SlugField(primary_key=True)
    log_retention_days = models.PositiveIntegerField(
        default=30, validators=[MinValueValidator(1), MaxValueValidator(36500)]
    )
    log_daily_bytes = models.PositiveBigIntegerField(null=True, blank=True)
    log_included_gb_months = _term()
    log_usd_per_gb_month = _term()
    max_line_bytes = models.PositiveIntegerField(
        default=256 * 1024, validators=[MinValueValidator(256), MaxValueValidator(4 * 2**20)]
    )
    lines_per_second = models.PositiveIntegerField(null=True, blank=True)
    deleted_instance_bytes = models.PositiveBigIntegerField(null=True, blank=True)
    max_followers = models.PositiveIntegerField(default=1000)
    max_destinations = models.PositiveIntegerField(default=100)
    egress_included_gb = _term()
    egress_usd_per_gb = _term()

    def __str__(self) -> str:
        return self.name


class Account(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = models.CharField(max_length=200)
    plan = models.ForeignKey(Plan, models.PROTECT, default="unmetered")
    balance_usd = models.DecimalField(max_digits=27, decimal_places=15, default=Decimal(0))
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        return self.name


class Charge(models.Model):
    """An account's use of one item on one UTC day. It outlives the projects that ran it up."""

    class Item(models.TextChoices):
        LOGS = "logs", "Kept output, in GB·months"
        EGRESS = "egress", "Exported data, in GB"

    account = models.ForeignKey(Account, models.PROTECT, related_name="charges")
    day = models.DateField()
    item = models.CharField(max_length=16, choices=Item)
    quantity = models.DecimalField(max_digits=27, decimal_places=15, default=Decimal(0))
    charged_usd = models.DecimalField(max_digits=27, decimal_places=15, default=Decimal(0))
    written_off_usd = models.DecimalField(max_digits=27, decimal_places=15, default=Decimal(0))

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "item", "day"], name="one_charge_a_day")]


class Project(models.Model):
    DEFAULT = "default"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = models.CharField(max_length=100, unique=True)
    account = models.ForeignKey(Account, models.PROTECT, related_name="projects")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        return self.name


class Key(models.Model):
    class Scope(models.TextChoices):
        READ = "read"
        WRITE = "write"
        ADMIN = "admin"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.CASCADE, related_name="keys")
    # Set on a session's token, which writes that session's data and nothing else.
    session = models.ForeignKey("Session", models.CASCADE, null=True, blank=True, related_name="tokens")
    name = models.CharField(max_length=200)
    scopes = ArrayField(models.CharField(max_length=8, choices=Scope))
    user_id = models.CharField(max_length=200, default="owner")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return self.name

    def allows(self, scope: str) -> bool:
        return scope in self.scopes or self.Scope.ADMIN in self.scopes
