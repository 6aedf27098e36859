"""Sandscope's vitals and the fleet's latest figures, as Prometheus gauges. Unknown has no sample."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.db.models import Count
from django.utils import timezone

from console.system.vitals import Vitals, measure
from telemetry import sampler
from telemetry.models import Figures, InstanceFigures, SessionFigures

OWN = {
    "sampling": "Whether the sampler runs.",
    "queued_tasks": "Tasks that wait for a worker.",
    "queue_lag_seconds": "How long the oldest task has waited.",
    "disk_free_bytes": "Free space where the data directory is.",
    "disk_total_bytes": "The size of that file system.",
    "database_bytes": "The size of the database.",
    "database_connections": "Connections to the database.",
    "log_lines": "Stored log lines.",
    "log_bytes": "Stored size of all log lines.",
    "sealed_log_bytes": "The part of that which is in long-term storage.",
    "uncompacted_batches": "Writes that compaction has yet to merge.",
}
HOST = {
    "cpu_utilization": "The busy share of its CPU.",
    "total_memory_bytes": "Its memory.",
    "available_memory_bytes": "Its available memory.",
    "available_disk_bytes": "Its free disk space.",
}
COMPUTE = {
    "cpu_cores": "CPU in use.",
    "capacity_cores": "CPU that it may use.",
    "memory_bytes": "Memory in use.",
    "memory_limit_bytes": "Memory that it may use.",
}
SESSION_LABELS = {"project": "session__project__name", "session": "session_id", "name": "session__name"}
# Prometheus keeps the label `instance` for the address that it scraped.
INSTANCE_LABELS = {
    "project": "instance__app__project__name",
    "app": "instance__app__name",
    "id": "instance_id",
    "name": "instance__name",
}


def exposition() -> str:
    """prometheus_client would escape a session's labels anew for each gauge, at several times the cost."""
    return "".join(_gauges())


def _gauges() -> Iterator[str]:
    vitals = measure()
    for name, meaning in OWN.items():
        yield _gauge(name, meaning, [], [(getattr(vitals, name),)])
    yield _gauge(
        "sweep_seconds", "How long the last sweep took.", [], [(vitals.sweep and vitals.sweep.seconds,)]
    )
    for name, meaning in {
        "lag_seconds": "The age of the oldest unsent record.",
        "pending": "Records to send.",
    }.items():
        rows = [(to.project.name, to.name, progress[name]) for to, progress in vitals.exports]
        yield _gauge(f"export_{name}", meaning, ["project", "destination"], rows)
    yield from _nodes(vitals)
    states = SessionFigures.objects.values_list("session__project__name", "lifecycle_state")
    yield _gauge("sessions", "Hosted sessions.", ["project", "state"], states.annotate(Count("pk")))
    yield from _compute("session", SessionFigures, SESSION_LABELS)
    yield from _compute("instance", InstanceFigures, INSTANCE_LABELS)


def _nodes(vitals: Vitals) -> Iterator[str]:
    labels, online = ["node", "name"], [(node, unsent) for node, unsent in vitals.nodes if node.online]
    rows: list[Sequence[Any]] = [(node.id, node.name, node.online) for node, _ in vitals.nodes]
    yield _gauge("node_online", "Whether it is connected.", labels, rows)
    rows = [(node.id, node.name, unsent) for node, unsent in online]
    yield _gauge("node_unsent_bytes", "Lines in its disk buffer.", labels, rows)
    for name, meaning in HOST.items():
        yield _gauge(
            f"node_{name}", meaning, labels, [(node.id, node.name, node.host.get(name)) for node, _ in online]
        )


def _compute(
    kind: str, model: type[SessionFigures | InstanceFigures], labels: dict[str, str]
) -> Iterator[str]:
    fresh = timezone.now() - sampler.longest_step()
    observed = model.objects.filter(status=Figures.Status.OBSERVED, sampled_at__gt=fresh)
    rows, width = list(observed.values_list(*labels.values(), *COMPUTE)), len(labels)
    series = [_series(labels, row) for row in rows]
    for column, (name, meaning) in enumerate(COMPUTE.items(), width):
        yield _family(f"{kind}_{name}", meaning, zip(series, (row[column] for row in rows), strict=True))


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> str:
    """Each row is the labels' values, and then the figure."""
    return _family(name, meaning, ((_series(labels, row), row[-1]) for row in rows))


def _series(labels: Iterable[str], values: Sequence[Any]) -> str:
    pairs = ",".join(
        [f'{name}="{_escaped(str(value))}"' for name, value in zip(labels, values, strict=False)]
    )
    return pairs and f"{{{pairs}}}"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _family(name: str, meaning: str, samples: Iterable[tuple[str, Any]]) -> str:
    name = f"sandscope_{name}"
    lines = [f"{name}{series} {float(figure)}\n" for series, figure in samples if figure is not None]
    return "".join([f"# HELP {name} {meaning}\n# TYPE {name} gauge\n", *lines])
