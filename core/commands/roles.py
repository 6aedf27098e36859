"""The server's processes, each on its own. `up` runs each once."""

import gc
import os
import socket
import sys
import warnings

import click

from core import cores
from core.commands import load_django
from core.stack.roles import Address

WORKER_THREADS = 16
# Each has its own database connections, and PostgreSQL allows 100 by default.
MAX_DEFAULT_PROCESSES, MAX_PROCESSES = 3, 8
BACKLOG = 2048


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option(
    "--processes",
    type=click.IntRange(1, MAX_PROCESSES),
    envvar="SANDSCOPE_WEB_PROCESSES",
    help=f"By default one for each core, up to {MAX_DEFAULT_PROCESSES}.",
)
def web(host: str, port: int, processes: int | None) -> None:
    """Serve the API, the Console and nodes' connections."""
    import uvicorn
    from django.conf import settings
    from django.core import checks

    load_django()
    from core.site.asgi import application
    from core.site.processes import serve

    # This also loads every view now, and not in the first request.
    if problems := [problem for problem in checks.run_checks() if problem.is_serious()]:
        raise click.ClickException(f"{problems[0].msg} {problems[0].hint or ''}")
    _calm_the_collector()
    config = uvicorn.Config(
        application,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        ws_max_size=settings.MAX_BODY_BYTES,
        ws_per_message_deflate=False,
        # Longer than clients and proxies keep an idle connection, so that they close it first.
        timeout_keep_alive=75,
        # Followers never finish by themselves.
        timeout_graceful_shutdown=2,
    )
    serve(config, _listen(host, port), _process_count(processes))


def _listen(host: str, port: int) -> socket.socket:
    try:
        return Address(host, port).listen(BACKLOG)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None


def _process_count(asked: int | None) -> int:
    # macOS's system libraries, which PostgreSQL's client uses, are not safe after a fork.
    if sys.platform != "linux":
        return 1
    return asked or min(len(cores.USABLE), MAX_DEFAULT_PROCESSES)


@click.command()
def worker() -> None:
    """Run background work: sampling, compaction, retention, alerts and export."""
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    # Arrow and NumPy load now, and not amid the first burst of lines.
    heavy = "--include=logs.compaction,logs.retention,telemetry.metrics.counting"
    _celery("worker", "--pool=threads", f"--concurrency={WORKER_THREADS}", heavy, *quiet)


@click.command()
def beat() -> None:
    """Schedule background work. Run one for the whole install."""
    _celery("beat", "--scheduler=core.schedule:PromptScheduler")


def _celery(*arguments: str) -> None:
    from celery.exceptions import SecurityWarning

    # Django's checks would load every view. The web process runs them.
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    # Celery warns root of pickled tasks, and we accept only JSON.
    os.environ["C_FORCE_ROOT"] = "1"
    warnings.filterwarnings("ignore", category=SecurityWarning)
    load_django()
    from core.site.celery import app

    _calm_the_collector()
    app.start(["--quiet", *arguments])


def _calm_the_collector() -> None:
    """What is loaded by now lives for good, and a large sweep spent half its time in collections."""
    gc.freeze()
    gc.set_threshold(50_000)
