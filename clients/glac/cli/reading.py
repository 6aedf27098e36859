"""The options and the printing that every command for reading lines has."""

import re
from collections.abc import Callable
from typing import Any

import click

from glac.cli import output
from glac.cli.options import json_option, span_options, together, wants_json
lazy from glac.streams import LogStream
lazy from glac.text import render

DEFAULT_TAIL = 100

follow_option = click.option("-f", "--follow", is_flag=True, help="Go on printing new lines.")
filter_options = together(
    span_options,
    click.option("-n", "--tail", type=click.IntRange(0), help="The last N matches.  [default: 100]"),
    click.option("--limit", type=click.IntRange(1), help="Stop after N lines."),
    click.option("--all", "everything", is_flag=True, help="Every match that is kept."),
    click.option("--cursor", help="Go on after the line that had this cursor."),
    click.option("--kind", multiple=True, help="output, request or platform. Can be repeated."),
    click.option("--instance"),
    click.option("--version"),
    click.option("--status", help="Such as 500, 5xx or '>=400'."),
    click.option("--method"),
    click.option("--path", help="A path, or a prefix that ends in *."),
    click.option("--request-id", "--request_id", "request_id"),
    click.option("--trace-id"),
    click.option("--event", help="Such as logs.gap."),
    click.option("--stream", help="stdout or stderr."),
    click.option("--contains", help="Literal text, in this letter case."),
    click.option("-i", "--icontains", help="Literal text, in any letter case."),
    click.option("--exclude", help="Leave out lines with this text."),
    json_option,
)


def print_lines(read: Callable[..., LogStream], *, everything: bool, **query: Any) -> None:
    says_where = everything or any(query[name] is not None for name in ("since", "cursor", "limit", "tail"))
    query["tail"] = query["tail"] if says_where else DEFAULT_TAIL
    if everything and query.get("follow"):
        query["since"] = query["since"] or "1970-01-01"
    query["kind"] = query["kind"] or None
    as_json, colour, terminal = wants_json(), output.in_colour(), output.on_terminal()
    with read(**query) as lines:
        for chunk in lines.chunks():
            if as_json and terminal:
                # JSON escapes the other controls.
                chunk = re.sub(rb"\xc2([\x80-\x9f])", lambda found: b"\\u00%02x" % found[1][0], chunk)
            output.write(chunk if as_json else render(chunk, colour=colour))
