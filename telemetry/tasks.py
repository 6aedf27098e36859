from contextlib import suppress
from typing import Any

from celery.signals import worker_ready
from django.conf import settings
from redis.exceptions import LockError

from core import live
from core.schedule import every
from telemetry import hosts, sampler, samples
from telemetry.providers.reading import e2b_configured
lazy from telemetry.providers import e2b


@every(settings.SAMPLE_INTERVAL)
def sweep() -> None:
    sampler.sweep()


@every(600)
def pack_and_expire() -> None:
    samples.pack()
    samples.expire()
    hosts.expire()


@every(min(max(settings.SAMPLE_INTERVAL, 5), 30))
def discover_e2b() -> None:
    if e2b_configured():
        # A slow listing must not be applied after a later one.
        lock = live.redis().lock("e2b:discovery", timeout=2 * e2b.LISTING_SECONDS, blocking=False)
        with suppress(LockError), lock:
            e2b.discover()


@worker_ready.connect
def sweep_at_once(**_: Any) -> None:
    """Beat's first tick is a whole interval away. The pause lets the local node report what it found."""
    discover_e2b.delay()
    sweep.apply_async(countdown=min(3, settings.SAMPLE_INTERVAL), expires=3 + settings.SAMPLE_INTERVAL)
