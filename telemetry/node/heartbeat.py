import asyncio
import logging
import time
from importlib.metadata import version

from telemetry.node import host, waiting
from telemetry.node.context import Context
from telemetry.node.peer import Refused, TimedOut
from telemetry.node.protocol import HEARTBEAT_SECONDS, Heartbeat

logger = logging.getLogger(__name__)

# A Docker engine that hangs must not keep the node offline.
DOCKER_WAIT_SECONDS = 2
RETRY_SECONDS = 2
# Over a shorter time the CPU share would be noise.
MIN_GAP_SECONDS = 1


async def keep_beating(context: Context) -> None:
    """For one connection."""
    watcher, machine_id = context.watcher, host.machine_id()
    meter = host.HostMeter(context.options.state_dir)
    context.status["version"] = version("sandscope")
    await waiting.until(watcher.tried, at_most=DOCKER_WAIT_SECONDS)
    while True:
        context.beat_now.clear()
        next_at = time.monotonic() + HEARTBEAT_SECONDS
        problem = watcher.problem
        diagnostic = problem.diagnostic if problem else "" if watcher.client else "docker_unavailable"
        # A machine that runs only microVMs lacks nothing.
        only_microvms = bool(diagnostic) and bool(context.status.get("microsandbox"))
        beat = Heartbeat(
            host=meter.measure(),
            sent_at=time.time(),
            core_url=context.options.core_url,
            machine_id=machine_id,
            provider="microsandbox" if only_microvms else "docker",
            diagnostic="" if only_microvms else diagnostic,
            status=context.status
            | {"discover": context.options.discover, "docker_problem": str(problem or "")},
        )
        try:
            await context.link.call("heartbeat", beat, timeout=HEARTBEAT_SECONDS)
        except (Refused, TimedOut) as error:
            logger.warning("Core did not take a heartbeat: %s", error)
            next_at = time.monotonic() + RETRY_SECONDS
        await asyncio.sleep(MIN_GAP_SECONDS)
        await waiting.until(context.beat_now, at_most=next_at - time.monotonic())
