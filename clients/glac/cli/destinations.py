"""`glac destinations`. A header's value is a credential: it is never an argument, and never printed."""

import re
import sys
from typing import Any
lazy import io

import click

import glac
from glac.cli import output
from glac.cli.login import ask_secret
from glac.cli.options import confirm, json_option, together, yes_option
lazy from glac.files import read_headers

settings_options = together(
    click.option("--endpoint", metavar="URL", help="The OTLP base address."),
    *(click.option(f"--{signal}-endpoint", metavar="URL") for signal in ("logs", "metrics", "traces")),
    click.option("--headers", metavar="FILE", help="`Name: value` lines, or - for standard input."),
    click.option("--header", "asked", metavar="NAME", multiple=True, help="Ask for this header's value."),
    click.option("--no-headers", is_flag=True, help="Send no headers."),
    click.option("--signals", metavar="LIST", help="Any of logs,metrics,traces."),
    click.option("--kinds", metavar="LIST", help="Any of output,requests,platform."),
    click.option("--apps", metavar="LIST", help="all, or names with commas between them."),
    click.option("--protocol", type=click.Choice(["http/protobuf", "http/json"], case_sensitive=False)),
    click.option("--compression", type=click.Choice(["gzip", "none"], case_sensitive=False)),
    click.option("--temporality", type=click.Choice(["cumulative", "delta"], case_sensitive=False)),
    json_option,
)


@click.group()
def destinations() -> None:
    """Export logs, metrics and traces over OTLP."""


class _WithHeaders(click.Command):
    """Click would quote a stray argument, and here that may be a header's value."""

    allow_extra_args = True

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            raise click.UsageError("Too many arguments. A header's value goes in the file of --headers.")
        return super().invoke(ctx)


@destinations.command(cls=_WithHeaders)
@click.argument("name")
@settings_options
def create(name: str, **options: Any) -> None:
    """Add a destination, if its receiver takes a test record."""
    _show(glac.destinations.create(name, **_settings(**options)))


@destinations.command()
@json_option
def ls() -> None:
    """List the destinations."""
    listed = glac.destinations.list()
    if not output.printed_json(listed):
        rows = [
            (
                each["name"],
                each["status"]["state"],
                each.get("signals"),
                each.get("apps"),
                each.get("endpoint"),
            )
            for each in listed
        ]
        output.table(["name", "state", "signals", "apps", "endpoint"], rows)


@destinations.command()
@click.argument("name")
@json_option
def get(name: str) -> None:
    """Show a destination, and what it was sent today."""
    _show(glac.destinations.get(name))


@destinations.command(cls=_WithHeaders)
@click.argument("name")
@settings_options
def update(name: str, **options: Any) -> None:
    """Change the given settings. New headers replace all the old ones."""
    if not (settings := _settings(**options)):
        raise click.UsageError("Give a setting to change.")
    _show(glac.destinations.update(name, **settings))


@destinations.command()
@click.argument("name")
@json_option
def test(name: str) -> None:
    """Send a destination a test record."""
    result = glac.destinations.test(name)
    if not output.printed_json(result):
        output.say(f"ok: {name} took {', '.join(result['signals'])}.")


@destinations.command()
@click.argument("name")
@yes_option
@json_option
def rm(name: str, yes: bool) -> None:
    """Remove a destination."""
    glac.destinations.get(name)
    confirm(f"Remove the destination {name}?", yes=yes)
    glac.destinations.delete(name)
    if not output.printed_json({"name": name, "deleted": True}):
        output.say(f"Removed {name}.")


def _settings(
    *, headers: str | None, asked: tuple[str, ...], no_headers: bool, **options: str | None
) -> dict[str, Any]:
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in settings.keys() & {"signals", "kinds", "apps"}:
        if (name, settings[name]) != ("apps", "all"):
            settings[name] = settings[name].replace(",", " ").split()
    if not all(re.fullmatch(r"[\w-]+", name) for name in asked):
        raise click.UsageError("--header takes only a name, and asks for the value. Or use --headers FILE.")
    if headers is not None or asked or no_headers:
        given = {} if headers is None else _read_headers(headers)
        settings["headers"] = given | {name: ask_secret(f"Value of {name}") for name in asked}
    return settings


def _read_headers(path: str) -> dict[str, str]:
    if path == "-" and sys.stdin.isatty():
        typed = iter(lambda: ask_secret("Name: value (an empty line ends)"), "")
        return read_headers(io.BytesIO("\n".join(typed).encode()))
    try:
        with click.open_file(path, "rb") as source:
            return read_headers(source)  # type: ignore[arg-type]
    except OSError as error:
        # What was typed may be a header and not a file's name.
        raise click.UsageError(
            f"--headers takes a file, and this one cannot be read: {error.strerror}."
        ) from None


def _show(destination: Any) -> None:
    if output.printed_json(destination):
        return
    status = destination["status"]
    today = {
        name: [f"{key} {count}" for key, count in counts.items()]
        for name, counts in status["today"].items()
        if isinstance(counts, dict)
    }
    output.facts(
        {name: value for name, value in destination.items() if name not in ("id", "status") and value}
        | {name: status.get(name) for name in ("state", "last_success_at", "last_error")}
        | {f"{name} today": counts for name, counts in today.items()}
    )
