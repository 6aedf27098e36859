"""`glac observe`: check the handshake, make one read, print one JSON object. It never polls or retries."""

import os
from collections.abc import Callable
from typing import Any

import click

import glac
from glac.cli import output
from glac.cli.options import json_option, together
lazy from glac.agents import Diagnostics, checked_time, checked_zone

# The second of each is what this API's existing scripts read.
AGENT_VARIABLES = ["GLAC_AGENT_ID", "DESIRECORE_AGENT_ID"]

common_options = together(
    click.option("--timeout-ms", type=click.IntRange(1, 10**9), default=10_000, show_default=True),
    json_option,
)


def _limit(context: click.Context, _: click.Parameter, text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 17 and 0 < int(text) < 2**53):
        raise click.BadParameter("Give a positive whole number.")
    return int(text)


@click.group()
def observe() -> None:
    """Diagnostics, as {kind, instanceId, data}."""


@observe.command()
@common_options
def network(timeout_ms: int) -> None:
    """The state of the upstream network."""
    _report(timeout_ms, lambda diagnostics: diagnostics.network())


@observe.command("recent-calls")
@click.option("--limit", default="30", callback=_limit, metavar="N", show_default=True)
@common_options
def recent_calls(limit: int, timeout_ms: int) -> None:
    """The latest tool calls of the key's user."""
    _report(timeout_ms, lambda diagnostics: diagnostics.recent_calls(limit=limit))


@observe.command()
@click.option("--since", help="An ISO time with a zone.")
@click.option("--agent-id", envvar=AGENT_VARIABLES, help="[default: GLAC_AGENT_ID]")
@click.option("--timezone", help="An IANA time zone.")
@common_options
def usage(since: str | None, agent_id: str | None, timezone: str | None, timeout_ms: int) -> None:
    """The recorded tokens and cost of the key's user."""
    since = None if since is None else checked_time(since)
    timezone = None if timezone is None else checked_zone(timezone)
    _report(
        timeout_ms,
        lambda diagnostics: diagnostics.usage_summary(since=since, agent_id=agent_id, timezone=timezone),
    )


@observe.command("input-config")
@click.option("--agent-id", envvar=AGENT_VARIABLES, required=True, help="[default: GLAC_AGENT_ID]")
@common_options
def input_config(agent_id: str, timeout_ms: int) -> None:
    """An agent's input config."""
    _report(timeout_ms, lambda diagnostics: diagnostics.input_config(agent_id))


def _report(timeout_ms: int, read: Callable[[Diagnostics], Any]) -> None:
    theirs = [os.environ.get(f"DESIRECORE_{name}") for name in ("URL", "TOKEN")]
    url, key = theirs if all(theirs) and not os.environ.get("GLAC_API_KEY") else (None, None)
    diagnostics = glac.Client(url, key, timeout=timeout_ms / 1000).diagnostics
    instance = diagnostics.handshake()["instanceId"]
    kind = click.get_current_context().info_name
    output.write_json({"kind": kind, "instanceId": instance, "data": read(diagnostics)})
