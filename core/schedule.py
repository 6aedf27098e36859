from collections.abc import Callable
from typing import Any

from core.site.celery import app


def every(seconds: float) -> Callable[[Callable[[], None]], Any]:
    """Makes a Celery task that beat runs. A tick that waits longer than its period expires unrun."""

    def register(function: Callable[[], None]) -> Any:
        task = app.task(function, lazy=False)
        app.conf.beat_schedule[task.name] = {
            "task": task.name,
            "schedule": seconds,
            "options": {"expires": seconds},
        }
        return task

    return register
