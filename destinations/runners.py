"""The threads that send.

A Celery task only starts one and returns, so no number of hanging receivers can fill the worker's pool.
What is pending, and who holds it, is in PostgreSQL: a thread that dies loses nothing.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db import connection, transaction
from kombu.exceptions import OperationalError

logger = logging.getLogger(__name__)

# A request must end within the lease that was renewed just before it.
REQUEST_SECONDS = 10
LEASE = timedelta(seconds=15)
# A process wakes a worker for one project at most this often, and a runner looks again this long after
# a wake-up, so it finds what came in between.
WAKE_INTERVAL = 0.5
# A longer wait is left to beat.
LONGEST_SLEEP = 120
# Runners take turns at all but waiting, which leaves connections and the interpreter to sampling.
_turns = threading.Semaphore(3)

# Does what is due for one id. Returns the seconds until more is, or None if nothing is pending.
Work = Callable[[Any], float | None]


@dataclass
class _Runner:
    woken_at: float = field(default_factory=time.monotonic)
    woken: threading.Event = field(default_factory=threading.Event)


_runners: dict[tuple[Work, Any], _Runner] = {}
_lock = threading.Lock()
_local = threading.local()


def start(work: Work, id: Any) -> None:
    """Runs `work(id)` in its own thread until it has nothing pending, unless one does already."""
    with _lock:
        if runner := _runners.get((work, id)):
            runner.woken_at = time.monotonic()
            runner.woken.set()
        else:
            runner = _Runner()
            threading.Thread(target=_run, args=(work, id, runner), name="export", daemon=True).start()
            _runners[work, id] = runner


def _run(work: Work, id: Any, runner: _Runner) -> None:
    _local.in_runner = True
    while True:
        runner.woken.clear()
        began, wait = time.monotonic(), None
        try:
            with _turns:
                wait = work(id)
        except Exception as error:
            # Its text could quote a line or a header.
            logger.error("Sending for %s failed (%s), and will be tried again.", id, type(error).__name__)
            logger.debug("The failure in full:", exc_info=True)
        finally:
            connection.close()
        if wait is None or wait > LONGEST_SLEEP:
            with _lock:
                if began > runner.woken_at + WAKE_INTERVAL:
                    del _runners[work, id]
                    return
            wait = max(0, runner.woken_at + WAKE_INTERVAL - time.monotonic()) + 0.01
        runner.woken.wait(wait)


@contextmanager
def waiting() -> Iterator[None]:
    """Around a request: gives up the database connection and, in a runner, its turn."""
    if not connection.in_atomic_block:
        connection.close()
    in_runner = getattr(_local, "in_runner", False)
    if in_runner:
        _turns.release()
    try:
        yield
    finally:
        if in_runner:
            connection.close()
            _turns.acquire()


def enqueue(task: Any, *arguments: Any) -> None:
    """Wakes a worker once the transaction commits. If Redis is away, beat finds the work later."""

    def send() -> None:
        try:
            task.apply_async(arguments, expires=10, retry=False)
        except OperationalError:
            logger.warning("Redis is unreachable, so no worker was woken.")

    transaction.on_commit(send)
