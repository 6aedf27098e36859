"""The `read` method: many targets in, and a reading or a reason for each out."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Protocol

from telemetry.node.protocol import Read, Result, Results, Target

logger = logging.getLogger(__name__)


class Reader(Protocol):
    async def read(self, target: Target, *, sampling: bool) -> Result: ...


async def read(readers: Mapping[str, Reader], request: Read) -> Results:
    """A slow or failing target costs only its own result."""
    results: Results = ["sample_timeout"] * len(request.targets)

    async def read_one(index: int, target: Target) -> None:
        reader = readers.get(target.provider_type)
        try:
            results[index] = (
                await reader.read(target, sampling=request.sampling) if reader else "source_not_configured"
            )
        except Exception:
            logger.exception("Reading a %s target failed.", target.provider_type)
            results[index] = "sample_unavailable"

    tasks = [asyncio.create_task(read_one(index, target)) for index, target in enumerate(request.targets)]
    try:
        if tasks:
            await asyncio.wait(tasks, timeout=request.budget_seconds)
    finally:
        for task in tasks:
            task.cancel()
    return results
