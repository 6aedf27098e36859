"""`glac cube`: apps."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
lazy import gzip

import click
lazy from rich import progress
lazy from rich.console import Console

import glac
from glac.cli import output
from glac.cli.options import TIME_HELP, app_argument, confirm, json_option, yes_option
from glac.cli.reading import filter_options, follow_option, print_lines
lazy from glac import pushing

CLASSES = ("2xx", "3xx", "4xx", "5xx")


@click.group()
def cube() -> None:
    """Apps: their logs and metrics."""


@cube.command()
@json_option
def ls() -> None:
    """List the project's apps."""
    apps = glac.Client().list_apps()
    if not output.printed_json(apps):
        rows = [(app["name"], app["logs"]["output"], app["logs"]["keep"], app["hosts"]) for app in apps]
        output.table(["name", "output", "keep", "hosts"], rows)


@cube.command()
@click.argument("app")
@json_option
def create(app: str) -> None:
    """Make an app."""
    if not output.printed_json(glac.Client().create_app(app).get()):
        output.say(f"Made {app}.")


@cube.command()
@app_argument
@follow_option
@filter_options
def logs(app: str, **query: Any) -> None:
    """Print an app's log.

    The last 100 matches, unless --since, --cursor, --limit, --tail or --all says otherwise.
    """
    print_lines(glac.app(app).logs, **query)


@cube.command()
@filter_options
def search(**query: Any) -> None:
    """Print matching lines from all the project's apps."""
    print_lines(glac.Client().search_logs, **query)


@cube.command("log-usage")
@app_argument
@click.option("--days", type=click.IntRange(1), help="[default: 30]")
@json_option
def log_usage(app: str, days: int | None) -> None:
    """Show what was printed, kept and dropped each day."""

    def amount(of: Any) -> str:
        return f"{of['lines']} ({output.size(of['bytes'])})"

    def row(day: Any) -> list[Any]:
        reasons = [*day["not_kept"]["reasons"].items(), *day["dropped"]["reasons"].items()]
        amounts = [amount(day[fate]) for fate in ("printed", "kept", "not_kept", "dropped")]
        return [day["day"], *amounts, [f"{reason} {of['lines']}" for reason, of in reasons]]

    found = glac.app(app).log_usage(days=days)
    if not output.printed_json({"data": found}):
        output.table(["day", "lines printed", "kept", "not kept", "dropped", "why"], map(row, found))


@cube.command("log-delete")
@app_argument
@click.option("--before", required=True, metavar="TIME", help=TIME_HELP)
@yes_option
@json_option
def log_delete(app: str, before: str, yes: bool) -> None:
    """Delete the lines before a time, for good."""
    found = glac.app(app)
    confirm(f"Delete for good the lines of {app} from before {before}?", yes=yes)
    deleted = found.delete_logs(before=before)
    if not output.printed_json({"deleted_before": deleted}):
        output.say(f"Deleted the lines of {app} from before {output.moment(deleted)}.")


@cube.command()
@app_argument
@click.option("--from", "--since", "since", metavar="TIME", help=TIME_HELP)
@click.option("--to", "--until", "until", metavar="TIME", help=TIME_HELP)
@click.option("--by-hour", is_flag=True, help="A row an hour, not a row a minute.")
@json_option
def metrics(app: str, since: str | None, until: str | None, by_hour: bool) -> None:
    """Show requests, latency, instances, CPU and memory."""
    found = glac.app(app).metrics(since=since, until=until, by="hour" if by_hour else None)
    if output.printed_json(found):
        return
    heads = ["start", *CLASSES, "p50 ms", "p99 ms", "up", "stopped", "busy", "wakes", "made", "cpu", "memory"]
    rows = [
        [
            f"{point['start'][:16]}Z",
            *(point["requests"].get(name, 0) for name in CLASSES),
            *(point["p50_ms"], point["p99_ms"], point["instances_running"], point["instances_stopped"]),
            *(point["in_flight"], point["wakes"], point["instances_made"], point["cpu_cores"]),
            output.size(point["memory_bytes"]),
        ]
        for point in found["points"]
    ]
    output.table(heads, rows)


@cube.command()
@app_argument
@click.argument("file", default="-", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--format",
    type=click.Choice(["auto", "text", "ndjson"]),
    help="auto takes a JSON object that is a valid line as one, and all else as text.  "
    "[default: ndjson for *.ndjson, else auto]",
)
@click.option("--instance", help="For lines of text.")
@click.option("--version", help="For lines of text.")
@json_option
def push(app: str, file: str, format: Any, **fields: str | None) -> None:
    """Ship a file, which may be a .gz, or standard input."""
    target, name = glac.app(app), file.lower()
    packed = name.endswith(".gz")
    source: Any = sys.stdin.buffer if file == "-" else gzip.open(file) if packed else Path(file).open("rb")  # noqa: SIM115
    with _progress(None if packed or file == "-" else Path(file).stat().st_size) as progress:
        written = pushing.push(
            target,
            source,
            format=format or ("ndjson" if name.removesuffix(".gz").endswith(".ndjson") else "auto"),
            fields={field: value for field, value in fields.items() if value},
            progress=progress,
        )
    if not output.printed_json(written):
        output.say(f"Stored {written['accepted']} lines in {app}.")
    if written["dropped"]:
        reasons = ", ".join(f"{reason} {count}" for reason, count in written["reasons"].items())
        named = "".join(
            f" Line {bad['line']}: {bad['message'].rstrip('.')}." for bad in written["errors"][:5]
        )
        raise click.ClickException(f"{written['dropped']} lines were dropped ({reasons}).{named}")


@contextmanager
def _progress(total: int | None) -> Iterator[Callable[[Any, int], None]]:
    if not sys.stderr.isatty():
        yield lambda written, read: None
        return
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    with progress.Progress(
        "{task.description}", *columns, console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("0 lines", total=total or None)
        yield lambda written, read: bar.update(
            task, completed=read, description=f"{written['accepted']:,} lines"
        )
