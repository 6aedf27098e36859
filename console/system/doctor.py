"""`sandscope doctor`. It starts nothing and changes nothing, so that it shows things as they are."""

import os
import stat
import uuid
from collections.abc import Callable, Iterator

import click
from django.conf import settings
from django.core import checks
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from core import live
from core.commands import load_django
lazy from console.system.vitals import measure
lazy from telemetry.node.docker.engine import DockerProblem, connect

Problems = Iterator[str]


def _settings() -> Problems:
    yield from (
        f"{problem.msg} {problem.hint or ''}" for problem in checks.run_checks() if problem.is_serious()
    )
    for file in settings.HOME.folder("secrets").iterdir():
        if stat.S_IMODE(file.stat().st_mode) & 0o077:
            yield f"Others can read {file}: run chmod 600 on it."


def _database() -> Problems:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        yield "Its tables are behind this version: run `sandscope migrate`."


def _redis() -> Problems:
    if not live.redis().ping():
        yield "It does not answer: restart it."


def _storage() -> Problems:
    name = default_storage.save(f"doctor-{uuid.uuid4().hex}", ContentFile(b"probe"))
    with default_storage.open(name) as stored:
        if stored.read() != b"probe":
            yield "It gave back other bytes than it was given: check the storage."
    default_storage.delete(name)


def _docker() -> Problems:
    try:
        connect().close()
    except DockerProblem as problem:
        if os.environ.get("DOCKER_HOST") or os.path.lexists("/var/run/docker.sock"):
            yield str(problem)


def _work() -> Problems:
    yield from measure().problems


# Each check, and what to do when it cannot even run.
CHECKS: dict[str, tuple[Callable[[], Problems], str]] = {
    "Settings": (_settings, "check SANDSCOPE_DATA_DIR"),
    "PostgreSQL": (_database, "run `sandscope up`, or check SANDSCOPE_DATABASE_URL"),
    "Redis": (_redis, "run `sandscope up`, or check SANDSCOPE_REDIS_URL"),
    "Log storage": (_storage, "check the disk, or SANDSCOPE_S3_BUCKET and its credentials"),
    "Docker, if any": (_docker, "check DOCKER_HOST"),
    "Workers, nodes and disk": (_work, "mend PostgreSQL and Redis first"),
}


@click.command()
def doctor() -> None:
    """Check this install, and say what to do about each problem."""
    load_django()
    well = True
    for name, (check, advice) in CHECKS.items():
        try:
            problems = list(check())
        except Exception as error:
            problems = [f"It cannot be reached ({type(error).__name__}): {advice}."]
        for problem in problems:
            click.echo(f"{click.style('FAIL', fg='red')}  {name}: {problem}")
        if not problems:
            click.echo(f"{click.style('ok', fg='green')}    {name}")
        well &= not problems
    raise SystemExit(0 if well else 1)
