"""Options and arguments that several commands share."""

import sys
from collections.abc import Callable
from typing import Any

import click

import glac

TIME_HELP = "A time, a date, or an age such as 2h."


def _note_json(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    context.meta["json"] = wanted or context.meta.get("json", False)


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_note_json, help="Print JSON."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def wants_json() -> bool:
    return click.get_current_context().meta.get("json", False)


def _app_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    try:
        return [app["name"] for app in glac.Client(timeout=2).list_apps() if app["name"].startswith(typed)]
    except glac.GlacError:
        return []


app_argument = click.argument("app", shell_complete=_app_names)


def together[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


span_options = together(
    click.option("--since", metavar="TIME", help=TIME_HELP),
    click.option("--until", metavar="TIME", help=TIME_HELP),
)


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    click.echo(f"{question} [y/N] ", err=True, nl=False)
    if not (sys.stdin and sys.stdin.readline().strip().lower() in ("y", "yes")):
        raise click.ClickException("Nothing was deleted. Answer y, or pass --yes.")
