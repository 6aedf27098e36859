"""Tables and colour on a terminal, plain text in a pipe, or JSON."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any
lazy import json

lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from glac.cli.options import wants_json
lazy from glac.text import clean

UNKNOWN = "-"
GOOD = ("ok", "online", "running", "resolved", "success")
BAD = ("failing", "stopped", "offline", "firing", "error", "oom_killed", "node_lost")


def on_terminal() -> bool:
    return sys.stdout.isatty()


def in_colour() -> bool:
    return on_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(data: str | bytes) -> None:
    """In UTF-8. A reader that has had enough, as `head` has, ends the command quietly."""
    try:
        sys.stdout.buffer.write(data.encode(errors="replace") if isinstance(data, str) else data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)


def write_json(value: Any) -> None:
    write(json.dumps(value, indent=2 if on_terminal() else None) + "\n")


def printed_json(value: Any) -> bool:
    """Prints it if JSON was asked for."""
    if wants_json():
        write_json(value)
    return wants_json()


def say(sentence: str) -> None:
    write(f"{cell(sentence)}\n")


def cell(value: Any) -> str:
    if value is None or value in ("", []):
        return UNKNOWN
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    text = f"{value:.2f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
    return clean(text.replace("\t", " ").replace("\n", " "))


def rich_table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    built = Table(box=None, pad_edge=False, show_header=any(heads))
    for head in heads:
        built.add_column(head.upper(), overflow="fold")
    for row in rows:
        texts = map(cell, row)
        built.add_row(
            *(Text(text, "green" if text in GOOD else "red" if text in BAD else "") for text in texts)
        )
    return built


def table(heads: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """In a pipe, its cells are separated by tabs."""
    if on_terminal():
        Console(color_system="standard" if in_colour() else None).print(rich_table(heads, rows))
    else:
        lines = ["\t".join(heads).upper()] * any(heads) + ["\t".join(map(cell, row)) for row in rows]
        write("".join(f"{line}\n" for line in lines))


def facts(pairs: dict[str, Any]) -> None:
    table(["", ""], pairs.items())


def size(count: float | None) -> str | None:
    if count is None:
        return None
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count:.0f} B"


def size_of(used: float | None, limit: float | None) -> str | None:
    return f"{size(used)} of {size(limit)}" if used is not None and limit else size(used)


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{days}d{hour}h" if days else f"{hour}h{minute}m" if hour else f"{minute}m{second}s"


def usd(amount: str | float | None) -> str | None:
    return None if amount is None else f"${float(amount):.{2 if float(amount) >= 1 else 4}f}"


def moment(text: str | None) -> str | None:
    """To the second. The server's times are in UTC."""
    return text and f"{text[:19]}Z"
