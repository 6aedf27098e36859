"""`glac session`, `cost`, `waste` and `alerts`."""

from itertools import islice
from typing import Any

import click

import glac
from glac.cli import output
from glac.cli.options import json_option, span_options, together
from glac.cli.output import duration, moment, size, size_of, usd
from glac.cli.reading import filter_options, follow_option, print_lines
lazy from glac.reports import Reports

session_argument = click.argument("which", metavar="SESSION")
limit_option = click.option("--limit", type=click.IntRange(1, 1000), default=100, show_default=True)
list_options = together(
    limit_option,
    click.option("--all-projects", is_flag=True, help="The whole install. Needs the Core key."),
    json_option,
)
COST_HEADS = ["total", "compute", "of it idle", "tokens", "tokens, estimated", "hours"]


@click.group()
def session() -> None:
    """Sandbox sessions, each by its id or name."""


@session.command()
@limit_option
@json_option
def ls(limit: int) -> None:
    """List the newest sessions."""
    listed = list(islice(glac.Client().list_sessions(), limit))
    if not output.printed_json(listed):
        output.table(
            ["id", "name", "created"], [(s["id"], s["name"], moment(s["created_at"])) for s in listed]
        )


@session.command()
@session_argument
@click.option("--command", default="exe-start", show_default=True)
@follow_option
@filter_options
def logs(which: str, command: str, **query: Any) -> None:
    """Print a session's output."""
    client = glac.Client()
    print_lines(client.output(client.find_session(which), command).logs, **query)


@session.command()
@session_argument
@json_option
def report(which: str) -> None:
    """Say why a session ended."""
    client = glac.Client()
    found = client.reports.end(client.find_session(which))
    if output.printed_json(found):
        return
    end, throttling, call = found["end"] or {}, found["cpu_throttling"], found["last_tool_call"]
    output.facts(
        {
            "session": found["name"] or found["session_id"],
            "cause": end.get("cause", "it has not ended"),
            "exit code": end.get("exit_code"),
            "started": moment(found["started_at"]),
            "ended": moment(end.get("at")),
            "evidence": " ".join(found["evidence"]),
            "peak memory": size_of(found["peak_memory_bytes"], found["memory_limit_bytes"]),
            "children killed for memory": found["children_oom_killed"],
            "CPU throttled": throttling and f"{throttling['ratio']:.0%} of periods",
            "last tool call": call and f"{call['tool_name']} ({call['status']}) at {moment(call['at'])}",
            "last lines": f"glac session logs {found['session_id']}",
        }
    )


@session.command()
@session_argument
@span_options
@click.option("--points", "max_points", type=click.IntRange(2, 1000), default=40, show_default=True)
@json_option
def timeline(which: str, **query: Any) -> None:
    """Show CPU, memory, tokens, tool calls and lifecycle in time order."""
    client = glac.Client()
    found = client.reports.timeline(client.find_session(which), **query)
    if output.printed_json(found):
        return
    rows = [
        [
            p["at"],
            p["cpu_cores"],
            size(p["memory_bytes"]),
            size(p["peak_memory_bytes"]),
            p["input_tokens"],
            p["output_tokens"],
            None,
        ]
        for p in found["points"]
    ]
    happenings = [
        *((e["at"], " ".join(filter(None, [e["event"], e["cause"]]))) for e in found["lifecycle"]),
        *((c["at"], f"tool {c['tool_name']}: {c['status']}") for c in found["tool_calls"]),
        *(
            (b["start"], f"{b['lines']} lines, {b['errors']} on stderr")
            for b in found["output"]["buckets"]
            if b["lines"]
        ),
    ]
    rows += [[at, *[None] * 5, text] for at, text in happenings]
    rows.sort(key=lambda row: str(row[0]).rstrip("Z"))
    heads = ["at", "cpu", "memory", "peak", "tokens in", "tokens out", "event"]
    output.table(heads, [[moment(at), *rest] for at, *rest in rows])


@session.command("cost")
@session_argument
@json_option
def session_cost(which: str) -> None:
    """Show what a session has cost."""
    client = glac.Client()
    found = client.reports.session_cost(client.find_session(which))
    if not output.printed_json(found):
        output.table(COST_HEADS, [_costs(found)])


@click.command()
@span_options
@list_options
def cost(all_projects: bool, **query: Any) -> None:
    """Show compute and token cost, by session."""
    found = _reports(all_projects).cost(**query)
    if not output.printed_json(found):
        rows = [[f"all, {found['since']} to {found['until']}", *_costs(found["total"])]]
        rows += [
            [f"project {each['name']}", *_costs(each["cost"])] for each in found["projects"] if all_projects
        ]
        rows += [[_name(each), *_costs(each["cost"])] for each in found["sessions"]]
        output.table(["session", *COST_HEADS], rows)


@click.command()
@click.option("--min-idle-seconds", type=click.IntRange(0))
@list_options
def waste(all_projects: bool, **query: Any) -> None:
    """List what is idle, or sized far above its peak."""
    found = _reports(all_projects).waste(**query)
    if output.printed_json(found):
        return
    rows = [
        [_name(s), "idle", f"for {duration(s['idle_seconds'])}", usd(s["usd_per_hour"])]
        for s in found["idle"]["data"]
    ]
    for each in found["oversized"]["data"]:
        peaks = [
            each["suggested_memory_bytes"] and size_of(each["peak_memory_bytes"], each["memory_limit_bytes"]),
            each["suggested_cores"] and f"{each['peak_cpu_cores']:.2f} of {each['capacity_cores']:g} cores",
        ]
        rows.append(
            [_name(each), "oversized", f"peak {', '.join(filter(None, peaks))}", usd(each["usd_per_hour"])]
        )
    output.table(["session", "waste", "detail", "an hour"], rows)


@click.command()
@click.option("--state", type=click.Choice(["pending", "firing", "resolved"], case_sensitive=False))
@click.option("--rules", is_flag=True, help="List the rules instead.")
@list_options
def alerts(all_projects: bool, rules: bool, **query: Any) -> None:
    """List the newest alerts."""
    reports = _reports(all_projects)
    listed = reports.alert_rules() if rules else reports.alerts(**query)
    if output.printed_json(listed):
        return
    if rules:
        heads = ["name", "kind", "threshold", "hold_seconds", "enabled"]
        output.table(heads, [[rule.get(head) for head in heads] for rule in listed])
    else:
        rows = [
            (a["state"], moment(a["since"]), a["rule_name"], a["subject"]["name"], a["message"])
            for a in listed
        ]
        output.table(["state", "since", "rule", "subject", "message"], rows)


def _reports(all_projects: bool) -> Reports:
    return glac.AdminClient().reports() if all_projects else glac.Client().reports


def _name(session: dict[str, Any]) -> str:
    return session["name"] or session["session_id"]


def _costs(cost: dict[str, Any]) -> list[Any]:
    money = ("total_usd", "compute_usd", "idle_usd", "token_usd", "estimated_token_usd")
    return [*(usd(cost[name]) for name in money), cost["compute_hours"]]
