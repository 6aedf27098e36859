"""E2B sandboxes, through two read-only routes of its API. `connect` and `set_timeout` would wake or renew."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any

import httpx
import msgspec
from django.conf import settings
from django.core.cache import cache
from e2b import ConnectionConfig
from e2b.api.client.api.sandboxes import get_sandboxes_metrics, get_v2_sandboxes
from e2b.api.client.models import SandboxState
from e2b.api.client.types import UNSET
from e2b.api.client_async import get_api_client
from redis import RedisError

from core import discovery, sightings
from core.evidence import Evidence
from core.models import Notice
from core.models.compute import Compute
from telemetry.providers.interface import Inconsistency, Outcome, Reason, measurement

logger = logging.getLogger(__name__)

# The most that either route takes or gives at once.
BATCH = 100
BATCHES_AT_ONCE = 8
LISTING_SECONDS = 120
LISTING_KEY = "e2b:listing"
LISTING_KEPT_SECONDS = 90
NOTICE = "e2b:listing"
LABELS = (sightings.IGNORE, sightings.PROJECT, sightings.SESSION)
# Transport failures, and what the SDK raises for a reply that is not of the documented type.
FAILURES = (httpx.HTTPError, OSError, ValueError, KeyError, TypeError, AttributeError)


class Refused(OSError):
    """E2B answered with an error status, which is this exception's message."""


class Listed(msgspec.Struct):
    running: bool
    started_ns: int
    name: str
    labels: dict[str, str]


class Metric(msgspec.Struct, rename="camel"):
    timestamp_unix: int
    cpu_count: int
    cpu_used_pct: float
    mem_used: int
    mem_total: int
    disk_used: int | None = None
    disk_total: int | None = None


def read(computes: Sequence[Compute], *, seconds: float, sampling: bool) -> list[Outcome]:
    ids = [compute.native_id for compute in computes]
    found: dict[str, Outcome] = {}
    unanswered = Reason.UNAVAILABLE
    try:
        asyncio.run(asyncio.wait_for(_read(ids, found), seconds))
    except TimeoutError, httpx.TimeoutException:
        unanswered = Reason.TIMEOUT
    except FAILURES as error:
        logger.info("E2B could not be read (%s).", type(error).__name__)
    return [found.get(id, unanswered) for id in ids]


def discover() -> None:
    """Tells Core of the account's sandboxes. A listing that breaks off changes nothing."""
    try:
        listing = asyncio.run(asyncio.wait_for(_list_all(), LISTING_SECONDS))
    except FAILURES as error:
        cause = f"it answered {error}" if isinstance(error, Refused) else "it gave no usable answer"
        message = f"E2B's sandboxes cannot be listed: {cause}. Check E2B_API_KEY and E2B_API_URL."
        Notice.objects.update_or_create(subject=NOTICE, defaults={"message": message})
        return
    Notice.objects.filter(subject=NOTICE).delete()
    with suppress(RedisError):
        cache.set(LISTING_KEY, msgspec.msgpack.encode(listing), LISTING_KEPT_SECONDS)
    seen = [
        sightings.Sighting(
            native_id=id,
            state="running" if listed.running else "paused",
            name=listed.name,
            labels=listed.labels,
            discover=sightings.in_scope(settings.DISCOVER, listed.labels),
            evidence=Evidence(started_at=listed.started_ns / 1e9),
        )
        for id, listed in listing.items()
    ]
    discovery.apply("e2b", None, seen, present=list(listing))


async def _read(ids: list[str], found: dict[str, Outcome]) -> None:
    """Fills `found` as answers arrive, so that what came before the deadline counts."""
    client, turns = _client(), asyncio.Semaphore(BATCHES_AT_ONCE)
    listing = await _find(client, set(ids))
    running = [id for id in ids if id in listing and listing[id].running]
    found |= dict.fromkeys(set(ids).difference(running), Reason.NOT_RUNNING)

    async def read_batch(batch: list[str]) -> None:
        try:
            async with turns:
                reply = await get_sandboxes_metrics.asyncio_detailed(client=client, sandbox_ids=batch)
            metrics = _parsed(reply).sandboxes or {}
            found.update({id: _outcome(listing[id], metrics.get(id)) for id in batch})
        except FAILURES:
            found.update(dict.fromkeys(batch, Reason.UNAVAILABLE))

    await asyncio.gather(*(read_batch(running[at : at + BATCH]) for at in range(0, len(running), BATCH)))


async def _find(client: Any, wanted: set[str]) -> dict[str, Listed]:
    """The list cannot be asked by id. Past its first, newest page, discovery's last listing stands in."""
    listing: dict[str, Listed] = {}
    async with aclosing(_pages(client, [SandboxState.RUNNING])) as pages:
        async for page, more in pages:
            listing |= page
            if not more or wanted <= listing.keys():
                break
            if len(listing) == len(page) and wanted <= (known := _last_listing() | page).keys():
                return known
    return listing


def _last_listing() -> dict[str, Listed]:
    with suppress(RedisError):
        if stored := cache.get(LISTING_KEY):
            return msgspec.msgpack.decode(stored, type=dict[str, Listed])
    return {}


async def _list_all() -> dict[str, Listed]:
    pages = _pages(_client(), list(SandboxState))
    return {id: listed async for page, _ in pages for id, listed in page.items()}


async def _pages(client: Any, states: list[SandboxState]) -> AsyncGenerator[tuple[dict[str, Listed], bool]]:
    token: Any = UNSET
    while True:
        reply = await get_v2_sandboxes.asyncio_detailed(
            client=client, state=states, limit=BATCH, next_token=token
        )
        token = reply.headers.get("x-next-token")
        yield {sandbox.sandbox_id: _listed(sandbox) for sandbox in _parsed(reply)}, bool(token)
        if not token:
            return


def _client() -> Any:
    # A retry would outlast the budget, and add to the load of an API that has just asked for less.
    return get_api_client(ConnectionConfig(retries=0))


def _parsed(reply: Any) -> Any:
    if reply.status_code != 200:
        raise Refused(int(reply.status_code))
    return reply.parsed


def _listed(sandbox: Any) -> Listed:
    """Metadata such as `sandscope_session` does what the container label `sandscope.session` does."""
    metadata = sandbox.metadata or {}
    labels = {label: str(metadata[key]) for label in LABELS if (key := label.replace(".", "_")) in metadata}
    return Listed(
        running=sandbox.state == SandboxState.RUNNING,
        started_ns=round(sandbox.started_at.timestamp() * 10**6) * 1000,
        name=str(metadata.get("name") or sandbox.sandbox_id),
        labels=labels,
    )


def _outcome(listed: Listed, raw: object) -> Outcome:
    if raw is None:
        return Reason.UNAVAILABLE
    try:
        metric = msgspec.convert(raw, Metric)
    except msgspec.ValidationError:
        return Inconsistency.EVIDENCE
    # Just after a resume, the latest point is still one from before the pause.
    if metric.timestamp_unix < listed.started_ns // 10**9:
        return Reason.UNAVAILABLE
    has_disk = metric.disk_used is not None and metric.disk_total
    return measurement(
        observed_ns=metric.timestamp_unix * 10**9,
        started_ns=listed.started_ns,
        cpu_ratio=metric.cpu_used_pct / 100,
        capacity_cores=metric.cpu_count or None,
        memory_bytes=metric.mem_used,
        memory_limit_bytes=metric.mem_total or None,
        disk_bytes=metric.disk_used if has_disk else None,
        disk_limit_bytes=metric.disk_total if has_disk else None,
        claimed_session=listed.labels.get(sightings.SESSION, ""),
    )
