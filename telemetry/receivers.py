from typing import Any
from uuid import UUID

import msgspec
from django.apps import AppConfig
from django.conf import settings
from django.db.models import QuerySet
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from core.models import Allocation, Node, Session
from core.signals import allocation_moved, sessions_expiring
from telemetry import hosts, sampler, samples
from telemetry.link.signals import heartbeat_received
from telemetry.models import SessionFigures
from telemetry.tables import hand_over


@receiver(heartbeat_received)
def record_host(node: Node, host: msgspec.Struct, **_: Any) -> None:
    hosts.record(node, msgspec.structs.asdict(host))


@receiver(allocation_moved)
def move_samples(allocation: Allocation, source: Session, **_: Any) -> None:
    hand_over(SessionFigures, allocation, source)
    samples.move(allocation, source)


@receiver(sessions_expiring)
def sessions_with_samples(sessions: QuerySet[Session], **_: Any) -> list[UUID]:
    return samples.with_samples(sessions)


@receiver(post_migrate)
def expect_sampler(app_config: AppConfig, **_: Any) -> None:
    """`sandscope up` migrates and then starts a worker. History is served while that worker loads."""
    if app_config.name == "telemetry" and settings.HOME.starting_file.exists():
        sampler.announce()
