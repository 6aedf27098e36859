"""The `glac` command. Its modules import the SDK only when a command runs, so help is quick."""

import os
import sys
from typing import NoReturn

import click
lazy from click.shell_completion import get_completion_class

from glac.cli import cube, destinations, login, observe, reports, top
from glac.cli.options import json_option
from glac.errors import GlacError
lazy from glac.mcp_server import server
lazy from glac.text import clean


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="sandscope-client")
@json_option
def root() -> None:
    """Read and write a Sandscope project.

    Set GLAC_URL and GLAC_API_KEY, or run `glac login`.
    """


@root.command()
def mcp() -> None:
    """Serve read-only MCP tools on standard input and output."""
    server.run()


@root.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    For example, put this in ~/.bashrc: eval "$(glac completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(root, {}, "glac", "_GLAC_COMPLETE").source())


for command in (
    *(cube.cube, destinations.destinations, observe.observe, top.top, login.login, login.logout),
    *(reports.session, reports.cost, reports.waste, reports.alerts),
):
    root.add_command(command)


def main() -> None:
    try:
        code = root.main(prog_name="glac", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = error.exit_code
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except GlacError as error:
        _fail(error.message, 1)
    except (OSError, EOFError) as error:
        _fail(str(error), 1)
    except click.Abort:
        code = 130
    _leave(code or 0)


def _fail(message: str, code: int) -> NoReturn:
    click.echo(f"glac: {clean(' '.join(message.split()))}", err=True)
    _leave(code)


def _leave(code: int) -> NoReturn:
    # Output is flushed as it is written. A thread may still be reading a pipe, which a normal exit waits for.
    sys.stderr.flush()
    os._exit(code)
