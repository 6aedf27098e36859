"""Log shipping: containers' output and the gateway's lines go through a spool on disk to Core.

Core and `sandscope run` import this package's formats, so the service is loaded only when called.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from telemetry.node.context import Context
    from telemetry.node.shipping.requests import RequestLines


async def serve(context: Context) -> None:
    from telemetry.node.shipping import service

    await service.serve(context)


def request_lines(context: Context) -> RequestLines:
    from telemetry.node.shipping import service

    return service.request_lines(context)
