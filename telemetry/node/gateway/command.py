import asyncio
import logging
import os
import signal
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import click
import uvloop

from core.home import Home
from telemetry.node import command as node_command
from telemetry.node.gateway.edge import Edge
from telemetry.node.gateway.feed import Feed
from telemetry.node.gateway.listener import listen
from telemetry.node.gateway.table import EDGE_PATH
from telemetry.node.link import KeyRefused, Link

FLUSH_SECONDS = 2
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--core", "core_url", required=True, metavar="URL", callback=node_command.core_url, help="Where Core is."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8080, show_default=True)
@click.option("--state-dir", type=click.Path(file_okay=False, path_type=Path), help="For the routing table.")
@click.option("--tls-cert", type=FILE, help="Serve HTTPS, with this PEM certificate chain.")
@click.option("--tls-key", type=FILE, help="Its private key, if that is in another file.")
def edge(
    core_url: str, host: str, port: int, state_dir: Path | None, tls_cert: Path | None, tls_key: Path | None
) -> None:
    """Route requests to apps' machines. It needs a node's key in SANDSCOPE_NODE_KEY."""
    if not (key := os.environ.get("SANDSCOPE_NODE_KEY", "").strip()):
        raise click.ClickException("Set SANDSCOPE_NODE_KEY to a node's key.")
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert.")
    logging.basicConfig(format="%(asctime)s %(levelname)s edge: %(message)s")
    try:
        folder = state_dir or Home.from_environment().folder("edge")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tls = _tls(tls_cert, tls_key) if tls_cert else None
        listener = listen(host, port)
    except OSError as error:
        raise click.ClickException(f"The edge cannot start: {error}") from None
    node_command.allow_many_files()
    with suppress(KeyboardInterrupt):
        uvloop.run(_run(core_url, key, folder, listener, tls))


def _tls(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


async def _run(
    core_url: str, key: str, folder: Path, listener: socket.socket, tls: ssl.SSLContext | None
) -> None:
    link = Link(core_url, key, path=EDGE_PATH)
    feed = Feed(link, folder)
    proxy = Edge(feed)
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(work)
                for work in (link.run(), feed.run(), proxy.tidy(), proxy.handoffs.run())
            ]
            async with proxy.serving(listener, tls):
                await stopped.wait()
            for task in tasks:
                task.cancel()
    except* KeyRefused:
        feed.forget()
        raise click.ClickException("Core refused the key in SANDSCOPE_NODE_KEY.") from None
    with suppress(TimeoutError):
        async with asyncio.timeout(FLUSH_SECONDS):
            await proxy.handoffs.flush()
