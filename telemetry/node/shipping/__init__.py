"""Log shipping: containers' output and the gateway's lines go through a spool on disk to Core.

Core and `sandscope run` import this package's formats, so the service is loaded only when called.
"""

lazy from telemetry.node.context import Context
lazy from telemetry.node.shipping import service
lazy from telemetry.node.shipping.requests import RequestLines


async def serve(context: Context) -> None:
    await service.serve(context)


def request_lines(context: Context) -> RequestLines:
    return service.request_lines(context)
