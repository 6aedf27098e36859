"""The `sandscope` command."""

import os
from pkgutil import resolve_name

import click
lazy import django
lazy from django.core.exceptions import ImproperlyConfigured

# Loaded only when called, so that `run` and `node` never import Django.
COMMANDS = {
    "up": "core.commands.up:up",
    "run": "telemetry.run.command:run",
    "node": "telemetry.node.command:node",
    "edge": "telemetry.node.gateway.command:edge",
    "web": "core.commands.roles:web",
    "worker": "core.commands.roles:worker",
    "beat": "core.commands.roles:beat",
    "migrate": "core.commands.maintenance:migrate",
    "reset-password": "core.commands.maintenance:reset_password",
    "backup": "core.commands.maintenance:backup",
    "restore": "core.commands.maintenance:restore",
    "doctor": "console.system.doctor:doctor",
    "manage": "core.commands.maintenance:manage",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None


@click.group(cls=Commands)
@click.version_option(package_name="sandscope")
def main() -> None:
    """Observability for fleets of AI-agent sandboxes and apps. Start with `sandscope up`."""


def load_django() -> None:
    # Not a default: the shell may be set up for the user's own Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "core.site.settings"
    # Arrow's own allocator takes huge pages for each thread, and NumPy starts threads that we never use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        django.setup()
    except ImproperlyConfigured as error:
        raise click.ClickException(str(error)) from None
