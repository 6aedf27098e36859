"""`sandscope node`"""

import hashlib
import logging
import os
import resource
from contextlib import suppress
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import click
lazy import filelock
lazy import uvloop

from core.home import Home
from core.sightings import Mode
lazy from telemetry.node import agent
lazy from telemetry.node.context import Options
lazy from telemetry.node.link import KeyRefused

MAX_OPEN_FILES = 65536


def core_url(context: click.Context, parameter: click.Parameter, text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username:
            return f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"
    raise click.BadParameter("Give the address of the Console, such as https://sandscope.example.com.")


def host_and_port(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    host, _, port = (text or "").rpartition(":")
    if text is None or (host and port.isdecimal() and int(port) < 65536):
        return text
    raise click.BadParameter("Give it as HOST:PORT, such as 10.0.0.5:8100.")


@click.command()
@click.option("--core", required=True, metavar="URL", callback=core_url, help="Where Sandscope runs.")
@click.option(
    "--discover",
    type=click.Choice(get_args(Mode), case_sensitive=False),
    default="all",
    show_default=True,
    help="Which containers and microVMs to watch without their being registered.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Holds what Core has not yet received. By default, a folder in the data directory.",
)
@click.option(
    "--gateway-listen", metavar="HOST:PORT", callback=host_and_port, help="Take apps' requests from an edge."
)
@click.option(
    "--gateway-advertise",
    metavar="HOST:PORT",
    callback=host_and_port,
    help="Where an edge reaches that port, if not at the same address.",
)
def node(
    core: str,
    discover: Mode,
    state_dir: Path | None,
    gateway_listen: str | None,
    gateway_advertise: str | None,
) -> None:
    """Watch this machine for a Sandscope that runs elsewhere. Its key is in SANDSCOPE_NODE_KEY."""
    key = os.environ.get("SANDSCOPE_NODE_KEY", "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise click.ClickException("Set SANDSCOPE_NODE_KEY to the key that you got when you added this node.")
    logging.basicConfig(format="%(asctime)s %(levelname)s node: %(message)s")
    if state_dir is None:
        # Whoever starts a node by hand wants to know that it worked. `up` says so for its own.
        logging.getLogger("telemetry.node.link").setLevel(logging.INFO)
    try:
        # What one node has spooled and been told means nothing to another.
        own_name = hashlib.sha256(key.encode()).hexdigest()[:12]
        state_dir = state_dir or Home.from_environment().folder("nodes") / own_name
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(state_dir / "node.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise click.ClickException(f"A node already runs on {state_dir}: stop it first.") from None
    except OSError as error:
        raise click.ClickException(
            f"Cannot use {error.filename} ({error.strerror}): choose another folder with --state-dir."
        ) from None
    allow_many_files()
    options = Options(
        core_url=core,
        state_dir=state_dir,
        discover=discover,
        gateway_listen=gateway_listen,
        gateway_advertise=gateway_advertise,
    )
    try:
        with lock:
            uvloop.run(agent.run(options, key))
    except KeyRefused:
        raise click.ClickException(
            "Core refused this node's key: if the node was removed, add it again and set "
            "SANDSCOPE_NODE_KEY to its new key."
        ) from None


def allow_many_files() -> None:
    """Each followed container and each proxied request holds one or two."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
