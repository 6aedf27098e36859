"""Notices that the machine was asleep or frozen."""

import logging
import time
from collections.abc import Callable
from threading import Event

logger = logging.getLogger(__name__)

TICK_SECONDS = 2.0
# A busy machine delays a tick by less than this.
GAP_SECONDS = 15.0


def watch(forget: Callable[[str, float], object], started_at: float, stop: Event) -> None:
    """Calls `forget(reason, time)` for the start and after each gap, until a call succeeds.

    It goes by the wall clock, because the monotonic one stands still while a machine sleeps.
    """
    pending: tuple[str, float] | None = ("init", started_at)
    while not stop.is_set():
        if pending:
            try:
                forget(*pending)
                pending = None
            except Exception as error:
                logger.warning("Network monitors were not reset (%s).", type(error).__name__)
        asleep_at = time.time()
        stop.wait(TICK_SECONDS)
        if time.time() - asleep_at > GAP_SECONDS:
            pending = ("suspend_resume", time.time() - TICK_SECONDS)
