from collections.abc import Iterator
from contextlib import contextmanager

import click

from core.commands import load_django
from core.home import Home
from core.stack import children, servers
from core.stack.lock import data_lock


@contextmanager
def database() -> Iterator[None]:
    """Django on a reachable database. If that is the private one and `up` is not running, it starts it."""
    from django.db import OperationalError, connection

    home = Home.from_environment()
    load_django()
    with data_lock(home) as held:
        started = servers.private_servers(home) if held else []
        try:
            children.start_all(started)
            yield
        except OperationalError:
            raise click.ClickException(
                "PostgreSQL cannot be reached: check SANDSCOPE_DATABASE_URL, and that the server runs."
            ) from None
        finally:
            connection.close_pool()  # type: ignore[attr-defined]
            children.stop_all(started)


@click.command()
def migrate() -> None:
    """Bring the database up to date, and make what an install starts with."""
    with database():
        from core import setup

        setup.migrate()


@click.command()
@click.argument("user", default="admin")
def reset_password(user: str) -> None:
    """Give a Console user a new password, and print it."""
    with database():
        from core import setup
        from core.errors import ApiError

        setup.migrate()
        try:
            click.echo(f"The new password of {user}: {setup.reset_password(user)}")
        except ApiError as error:
            raise click.ClickException(error.message) from None


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run a Django management command."""
    from django.core.management import execute_from_command_line

    with database():
        execute_from_command_line(["sandscope manage", *arguments])
