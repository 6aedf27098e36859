"""Probes of a project's configured providers. With none configured, nobody is contacted."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from core import audit, outbound
from core.audit import Actor
from core.errors import Conflict, Invalid
from core.models import Project
from diagnostics.models import Monitor, ProbeTarget
from diagnostics.network import monitor

logger = logging.getLogger(__name__)

INTERVAL = timedelta(seconds=10)
TIMEOUT_SECONDS = 5
MAX_TARGETS = 20


def set_target(project: Project, provider: str, url: str, *, actor: Actor) -> tuple[ProbeTarget, bool]:
    """Also returns whether it is new. It is called once, to learn whether its address is allowed."""
    url = str(outbound.parse_url(url, param="url"))
    if settings.NETWORK_MONITOR and isinstance(refusal := _probe(url), outbound.Refused):
        raise Invalid(f"url: {refusal}", param="url")
    with monitor.changing(project):
        if project.probe_targets.exclude(provider=provider).count() >= MAX_TARGETS:
            raise Conflict(f"A project may have {MAX_TARGETS} providers to probe.")
        target, created = project.probe_targets.update_or_create(provider=provider, defaults={"url": url})
        audit.record(actor, "provider.configured", target)
    return target, created


@transaction.atomic
def remove_target(target: ProbeTarget, *, actor: Actor) -> None:
    audit.record(actor, "provider.removed", target)
    target.delete()


def unwell_projects() -> list[UUID]:
    if not settings.NETWORK_MONITOR:
        return []
    unwell = ProbeTarget.objects.exclude(project__monitor__state__health__status="online")
    return list(unwell.values_list("project_id", flat=True).distinct())


def probe_project(project_id: UUID) -> None:
    now = timezone.now()
    # A round ends within its timeout, so this keeps two workers from probing at once.
    due = Q(probed_at=None) | Q(probed_at__lt=now - timedelta(seconds=TIMEOUT_SECONDS + 1))
    if not Monitor.objects.filter(due, project_id=project_id).update(probed_at=now):
        return
    targets = list(ProbeTarget.objects.filter(project_id=project_id).select_related("project"))
    with ThreadPoolExecutor(MAX_TARGETS) as pool:
        errors = list(pool.map(_probe, [target.url for target in targets]))
    failures: dict[str, str | None] = {}
    for target, error in zip(targets, errors, strict=True):
        if isinstance(error, outbound.Refused):
            logger.warning("Provider %r is not probed: %s", target.provider, error)
        else:
            failures[target.provider] = error.subcategory if error else None
    if failures:
        with monitor.changing(targets[0].project) as (state, now):
            state.probed(failures, now)


def _probe(url: str) -> outbound.Refused | outbound.NetworkFailure | None:
    try:
        outbound.request("GET", url, timeout=TIMEOUT_SECONDS, max_bytes=0)
    except (outbound.Refused, outbound.NetworkFailure) as error:
        return error
    return None
