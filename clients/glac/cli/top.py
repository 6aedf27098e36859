import time
from typing import Any

import click
lazy from rich.console import Console, Group
lazy from rich.live import Live
lazy from rich.text import Text

import glac
from glac.cli import output
from glac.cli.options import json_option, wants_json
lazy from glac.fleet import Fleet

NODE_HEADS = ["node", "state", "running", "cores", "free memory", "free disk", "note"]
SESSION_HEADS = ["session", "project", "provider", "status", "cpu", "of cores", "memory", "up"]


@click.command()
@click.option("--interval", type=click.FloatRange(0.5, 3600), default=2, show_default=True, help="Seconds.")
@click.option(
    "--limit", type=click.IntRange(1), default=1000, show_default=True, help="The newest N sessions."
)
@click.option("--once", is_flag=True, help="Print one view and end, as it does in a pipe.")
@json_option
def top(interval: float, limit: int, once: bool) -> None:
    """Watch nodes and live sessions. Needs the Core key."""
    fleet = Fleet(glac.AdminClient(), limit=limit)
    view = fleet.look()
    if once or wants_json() or not output.on_terminal():
        if view["sessions"]:
            time.sleep(min(interval, 1))
            view = fleet.look()
        if not output.printed_json(view):
            output.table(NODE_HEADS, map(_node, view["nodes"]))
            output.write("\n")
            output.table(SESSION_HEADS, map(_session, view["sessions"]))
        return

    console, problem = Console(color_system="standard" if output.in_colour() else None), ""
    with Live(console=console, screen=True, auto_refresh=False) as screen:
        while True:
            heading = problem or f"{time.strftime('%X')}  {len(view['sessions'])} live sessions  Ctrl-C ends"
            nodes = output.rich_table(NODE_HEADS, map(_node, view["nodes"][: max(console.height // 4, 1)]))
            sessions = output.rich_table(SESSION_HEADS, map(_session, view["sessions"][: console.height]))
            screen.update(Group(Text(output.cell(heading)), "", nodes, "", sessions), refresh=True)
            time.sleep(interval)
            try:
                view, problem = fleet.look(), ""
            except glac.GlacError as error:
                if error.status == 401:
                    raise
                problem = f"Not current: {error.message}"


def _node(node: dict[str, Any]) -> list[Any]:
    free = [output.size(node[name]) for name in ("available_memory_bytes", "available_disk_bytes")]
    state = "online" if node["online"] else "offline"
    return [node["name"], state, node["running"], node["cpu_count"], *free, node.get("diagnostic")]


def _session(session: dict[str, Any]) -> list[Any]:
    return [
        session["name"] or session["session_id"],
        *(session[name] for name in ("project", "provider_type", "status", "cpu_cores", "capacity_cores")),
        output.size_of(session["memory_bytes"], session["memory_limit_bytes"]),
        output.duration(session["uptime_seconds"]),
    ]
