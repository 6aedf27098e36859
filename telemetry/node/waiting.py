import asyncio
from contextlib import suppress


async def until(event: asyncio.Event, *, at_most: float | None) -> None:
    """Returns when it is set, or after that many seconds."""
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await event.wait()
