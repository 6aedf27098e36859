"""The platform lines that tell of an app's instances and versions."""

from typing import Any

from core import evidence
from core.models import Instance
from logs import catalog, ingest
from logs.models import Log, Trim
from logs.signals import stop_facts

State = Instance.State


def record(instance: Instance, previous: str | None) -> None:
    log, state = catalog.app_log(instance.app), instance.state
    run = evidence.load(instance.evidence)

    def say(event: str, at: float | None = None, **fields: Any) -> None:
        """The machine's own time puts the line in its place among those that the instance printed."""
        names = {"instance": str(instance), "version": instance.version or None}
        ts = int(at * 10**9) if at and 0 < at < 2**33 else None
        ingest.platform_line(log, event, **(fields | names), ts=ts)

    was_up = previous in (State.RUNNING, State.PAUSED)
    is_up = state in (State.RUNNING, State.PAUSED)
    # It ran and ended before anyone saw it.
    missed = previous is None and not is_up and run.started_at is not None
    if missed or (is_up and not was_up):
        started = run.started_at if missed or run.finished_at is None else None
        say("instance.started", started)
        serving = Log.objects.filter(id=log.id).exclude(serving_version=instance.version)
        if is_up and instance.version and serving.update(serving_version=instance.version):
            say("version.serving", started)
    if state == State.PAUSED:
        say("instance.paused")
    elif state == State.RUNNING and previous == State.PAUSED:
        say("instance.resumed")
    if missed or (was_up and not is_up):
        facts: Any = {} if run.exit_code is None else {"exit_code": run.exit_code}
        for _, more in stop_facts.send(Instance, instance=instance):
            facts |= more or {}
        say("instance.stopped", run.finished_at, **facts)
    if state == State.REMOVED:
        say("instance.removed")
        if (keep_bytes := instance.app.project.account.plan.deleted_instance_bytes) is not None:
            log.refresh_from_db(fields=["head"])
            Trim.objects.create(log=log, instance=str(instance), through=log.head, keep_bytes=keep_bytes)
