"""The reverse proxy in front of apps: an edge finds a machine, and the machine finds an instance."""

lazy from telemetry.node.context import Context
lazy from telemetry.node.gateway import role


async def serve(context: Context) -> None:
    """The machine role. Imported late, because Core shares this package's formats but not its server."""
    await role.serve(context)
