import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
lazy from django.core.management import execute_from_command_line
lazy from django.db import OperationalError, connection

from core.commands import load_django
from core.errors import ApiError
from core.home import Home
from core.stack import children, servers
from core.stack.lock import data_lock
lazy from core import setup
lazy from core.backup import restore_backup, write_backup


@contextmanager
def database() -> Iterator[None]:
    """Django on a reachable database. If that is the private one and `up` is not running, it starts it."""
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
        except (ApiError, OSError) as error:
            raise click.ClickException(str(error)) from None
        finally:
            connection.close_pool()  # type: ignore[attr-defined]
            children.stop_all(started)


@click.command()
def migrate() -> None:
    """Bring the database up to date, and make what an install starts with."""
    with database():
        setup.migrate()


@click.command()
@click.argument("user", default="admin")
def reset_password(user: str) -> None:
    """Give a Console user a new password, and print it."""
    with database():
        setup.migrate()
        click.echo(f"The new password of {user}: {setup.reset_password(user)}")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write the database, the log blocks and the secrets to FILE. Sandscope may be running."""
    if file.exists():
        raise click.ClickException(f"{file} exists: choose another name.")
    if not os.access(file.parent, os.W_OK):
        raise click.ClickException(f"Cannot write to {file.parent.absolute()}: choose another folder.")
    with database():
        write_backup(file)
    click.echo(f"Wrote {file}. It holds your secrets and logs, so keep it private.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill a new data directory, or an empty database, from a backup."""
    with database():
        restore_backup(file)
    click.echo("Restored. Start Sandscope as usual.")


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run a Django management command."""
    with database():
        execute_from_command_line(["sandscope manage", *arguments])
