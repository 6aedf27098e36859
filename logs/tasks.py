"""Each task asks a cheap question first, and loads Arrow only if there is work."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.db.models import Q
from django.utils import timezone
lazy import pyarrow

from core.schedule import every
from logs import archive, due, metering, policy, sql, vacuum
from logs.models import RECEIPT_LIFE, Log, Receipt, Trim
lazy from logs import compaction, retention

logger = logging.getLogger(__name__)

# Below this, autovacuum is soon enough to reuse the space that batches took.
VACUUM_AFTER_BYTES = 4 * 2**20


@contextmanager
def _alone(name: str) -> Iterator[bool]:
    """Whether no other worker is at this. Two would do no harm, but would do the work twice."""
    [(held,)] = sql.rows("SELECT pg_try_advisory_lock(hashtext(%(name)s))", {"name": name})
    try:
        yield held
    finally:
        if held:
            sql.rows("SELECT pg_advisory_unlock(hashtext(%(name)s))", {"name": name})


def _each[T](work: Callable[[T], int | None], items: Iterable[T]) -> int:
    """One log's trouble does not hold up the others."""
    total = 0
    for item in items:
        try:
            total += work(item) or 0
        except OperationalError, InterfaceError:
            raise
        except Exception:
            logger.exception("%s failed for %s.", work.__name__, item)
    pyarrow.default_memory_pool().release_unused()
    return total


def _compact(log_ids: list[int]) -> None:
    if _each(compaction.compact, log_ids) >= VACUUM_AFTER_BYTES:
        vacuum.reclaim("logs_batch")


@every(5)
def compact_logs() -> None:
    if log_ids := due.to_compact():
        with _alone("logs: compaction") as alone:
            if alone:
                _compact(log_ids)


@every(30)
def remove_lines() -> None:
    """Those deleted, those of removed instances, and those over the size cap."""
    cap = settings.LOG_SIZE_CAP_BYTES
    deleting = Log.objects.exclude(hidden=[]).values_list("id", flat=True)
    if deleting.exists() or Trim.objects.exists() or (cap and due.stored_bytes() > cap):
        with _alone("logs: removal") as alone:
            if alone:
                _each(retention.trim, Trim.objects.all())
                _each(retention.purge, purged := list(deleting))
                if cap and due.stored_bytes() > cap:
                    retention.evict(cap)
                for table in vacuum.TABLES:
                    (vacuum.wipe if purged else vacuum.reclaim)(table)
    archive.sweep()


@every(300)
def age_logs() -> None:
    """Expires lines, seals quiet blocks and meters every account."""
    with _alone("logs: ageing") as alone:
        if not alone:
            return
        if log_ids := due.to_expire():
            _each(retention.expire, log_ids)
        if log_ids := due.to_seal():
            _compact(log_ids)
        metering.meter()
        Receipt.objects.filter(created_at__lt=timezone.now() - RECEIPT_LIFE).delete()


@every(30)
def enforce_plans() -> None:
    """Notices an allowance that has run out, or that a new day or month has renewed."""
    metered = metering.meter(everyone=False)
    watched = Q(app__project__account_id__in=metered) | Q(app__isnull=False, keep_reason=policy.OVER_PLAN)
    policy.review(Log.objects.filter(watched).values_list("id", flat=True))
