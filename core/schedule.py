import json
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from celery.beat import Scheduler
from celery.signals import before_task_publish

from core import live
from core.site.celery import app


def every(seconds: float) -> Callable[[Callable[[], None]], Any]:
    """Makes a Celery task that beat runs. A tick that waits longer than its period expires unrun."""

    def register(function: Callable[[], None]) -> Any:
        task = app.task(lazy=False)(function)
        app.conf.beat_schedule[task.name] = {
            "task": task.name,
            "schedule": seconds,
            "options": {"expires": seconds},
        }
        return task

    return register


class PromptScheduler(Scheduler):
    """Keeps no file, and runs each task once at start: a stack that is restarted often skips none."""

    def setup_schedule(self) -> None:
        self.merge_inplace(self.app.conf.beat_schedule)
        for name, entry in self.schedule.items():
            entry.last_run_at = self.app.now() - timedelta(
                seconds=self.app.conf.beat_schedule[name]["schedule"]
            )


@before_task_publish.connect
def _stamp(headers: dict[str, Any], **_: Any) -> None:
    headers["sent_at"] = time.time()


def waiting_tasks() -> tuple[int, float]:
    """How many tasks wait for a worker, and for how many seconds the oldest has."""
    queue = app.conf.task_default_queue
    pipeline: Any = live.redis().pipeline()
    count, oldest = pipeline.llen(queue).lindex(queue, -1).execute()
    return count, max(time.time() - json.loads(oldest)["headers"]["sent_at"], 0) if oldest else 0
