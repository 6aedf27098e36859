"""Puts a node's parts together, and keeps them running."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from uuid import uuid4

from telemetry.node import gateway, heartbeat, reads, shipping
from telemetry.node.context import Context, Options
from telemetry.node.docker.reader import DockerReader
from telemetry.node.docker.reporter import Reporter
from telemetry.node.docker.watcher import Watcher
from telemetry.node.link import Link
from telemetry.node.microvms import MicroVMs
from telemetry.node.processes import ProcessReader
from telemetry.node.protocol import Read, Target

logger = logging.getLogger(__name__)

RESTART_SECONDS = 3


async def run(options: Options, key: str) -> None:
    """Until SIGINT or SIGTERM, or until Core refuses the key, which raises `KeyRefused`."""
    link = Link(options.core_url, key, agent_id=_agent_id(options))
    watcher = Watcher(options.state_dir, options.discover)
    context = Context(options=options, link=link, watcher=watcher)
    reporter, containers, processes = Reporter(watcher, link), DockerReader(watcher), ProcessReader()
    microvms = MicroVMs(context)

    async def recheck(target: Target) -> None:
        if target.provider_type == "docker":
            reporter.recheck(target.native_id)
        else:
            await microvms.recheck()

    readers: dict[str, reads.Reader] = {"docker": containers, "process": processes, "microsandbox": microvms}
    link.on("read", partial(reads.read, readers), Read)
    link.on("recheck", recheck, Target)
    link.on("report_holders", reporter.report_holders, str)
    link.on_connect(partial(heartbeat.keep_beating, context))
    watcher.on_engine.append(context.beat_now.set)

    # They stop in this order, and the link last, so that each can hand its last words to the next.
    parts: dict[str, Callable[[], Awaitable[None]]] = {
        "The gateway": partial(gateway.serve, context),
        "Log shipping": partial(shipping.serve, context),
        "Watching Docker": watcher.run,
        "Reading containers": containers.run,
        "Reading processes": processes.run,
        "Watching microsandbox": microvms.run,
    }
    if not options.gateway_listen:
        del parts["The gateway"]
    tasks = [asyncio.create_task(_keep_running(name, part)) for name, part in parts.items()]
    connection, stop = asyncio.create_task(link.run()), asyncio.Event()
    connection.add_done_callback(lambda _: stop.set())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    for task in (*tasks, connection):
        task.cancel()
        await asyncio.wait([task])
    if not connection.cancelled():
        connection.result()


async def _keep_running(name: str, part: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await part()
        except Exception:
            logger.exception("%s failed, and starts again in %d s.", name, RESTART_SECONDS)
        await asyncio.sleep(RESTART_SECONDS)


def _agent_id(options: Options) -> str:
    """Tells this node, coming back, from a second one that was given the same key."""
    file = options.state_dir / "agent-id"
    if not file.exists():
        file.write_text(uuid4().hex)
    return file.read_text().strip()
