"""The reverse proxy in front of apps: an edge finds a machine, and the machine finds an instance."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from telemetry.node.context import Context


async def serve(context: Context) -> None:
    """The machine role. Imported late, because Core shares this package's formats but not its server."""
    from telemetry.node.gateway import role

    await role.serve(context)
