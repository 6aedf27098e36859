"""Runs the machine role inside a node."""

import asyncio
import socket
from pathlib import Path
from urllib.parse import urlsplit

from telemetry.node.context import Context
from telemetry.node.gateway.listener import listen
from telemetry.node.gateway.machine import Machine
from telemetry.node.gateway.table import STATUS_KEY
from telemetry.node.shipping import request_lines


async def serve(context: Context) -> None:
    options, folder = context.options, context.folder("gateway")
    context.status[STATUS_KEY] = options.gateway_listen
    host, _, port = str(options.gateway_listen).rpartition(":")
    machine = Machine(context.link, context.watcher, folder, request_lines(context).add)
    with _listen(host.strip("[]"), int(port), folder / "port") as listener:
        address = options.gateway_advertise or await asyncio.to_thread(
            _own_address, listener, options.core_url
        )
        context.status[STATUS_KEY] = address
        unsubscribe = context.watcher.subscribe(machine.instances.changed)
        try:
            await machine.run(listener, address)
        finally:
            unsubscribe()


def _listen(host: str, port: int, remembered: Path) -> socket.socket:
    """Given any port, it takes its last one again: an edge hears of no other while Core is down."""
    if port:
        return listen(host, port)
    try:
        listener = listen(host, int(remembered.read_text()))
    except OSError, ValueError:
        listener = listen(host, 0)
    remembered.write_text(str(listener.getsockname()[1]))
    return listener


def _own_address(listener: socket.socket, core_url: str) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        # Sends nothing. It only asks which of our addresses leads to Core.
        with socket.socket(listener.family, socket.SOCK_DGRAM) as probe:
            probe.connect((urlsplit(core_url).hostname, 1))
            host = probe.getsockname()[0]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
