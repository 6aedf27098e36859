"""Stops ingest before the disk is full, so that PostgreSQL and compaction always have room to finish."""

import shutil

from django.conf import settings

from core.errors import Unavailable


def is_nearly_full() -> bool:
    return shutil.disk_usage(settings.HOME.path).free < settings.MIN_FREE_DISK_BYTES


def require_space() -> None:
    if is_nearly_full():
        raise Unavailable(
            "The disk is nearly full, so no lines are taken. Try again later.", code="disk_full"
        )
