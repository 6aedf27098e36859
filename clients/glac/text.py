"""Log lines, and any other text from the server, made safe for a terminal."""

import re
from typing import Any

import msgspec

_COLOUR = r"\x1b\[[0-9;:]*m"
_CONTROL = re.compile(
    "|".join(
        [
            f"({_COLOUR})",
            r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]",
            # A title, or another string. One that is never ended stops with its line.
            r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)?",
            r"\x1b[ -/]*[0-~]",
            r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]",
        ]
    )
)
RESET, DIM, RED, GREEN, YELLOW, CYAN = (f"\x1b[{code}m" for code in (0, 2, 31, 32, 33, 36))


def clean(text: str, *, colour: bool = False) -> str:
    """Keeps colours if asked, and drops every other control. Further lines are indented, so none can pose."""
    if text.isprintable():
        return text
    text = _CONTROL.sub(r"\1" if colour else "", text).replace("\n", "\n  ")
    return text + RESET if "\x1b" in text else text


class _Line(msgspec.Struct, gc=False):
    ts: str
    kind: str = "output"
    app: str = ""
    instance: str = ""
    stream: str = ""
    message: str = ""
    truncated: bool = False
    method: str = "-"
    path: str = "-"
    status: int | None = None
    duration_ms: float | None = None
    bytes: int | None = None
    request_id: str = ""
    wake: Any = None
    attributes: msgspec.Raw = msgspec.Raw()


_decode_lines = msgspec.json.Decoder(_Line).decode_lines
_SHOWN_APART = ("ts", "kind", "app", "instance", "event", "message", "cursor", "attributes")


def render(ndjson: bytes, *, colour: bool = False) -> str:
    """A row for each line: its time in UTC, its app and instance, then what it says."""
    rows = []
    for line, raw in zip(_decode_lines(ndjson), ndjson.splitlines(), strict=True):
        if line.kind == "output":
            text = line.message if line.message.isprintable() else clean(line.message, colour=colour)
            # A structured line may have nothing else to show.
            text = text or clean(bytes(line.attributes).decode())
        else:
            text = _request(line, colour) if line.kind == "request" else _event(raw, colour)
        if line.truncated:
            text += " [cut]"
        origin = f"{line.app} {line.instance}".strip() if line.app else line.instance
        origin = origin and f"{origin if origin.isprintable() else clean(origin)} "
        if colour:
            when = RED if line.stream == "stderr" else DIM
            rows.append(f"{when}{line.ts[:23]}Z{RESET} {CYAN}{origin}{RESET}{text}\n")
        else:
            rows.append(f"{line.ts[:23]}Z {origin}{text}\n")
    return "".join(rows)


def _request(line: _Line, colour: bool) -> str:
    status = str(line.status or "-")
    if colour:
        status = f"{GREEN if '1' <= status < '4' else YELLOW if status[0] == '4' else RED}{status}{RESET}"
    parts = [
        "" if line.duration_ms is None else f" {line.duration_ms:.1f}ms",
        "" if line.bytes is None else f" {line.bytes}B",
        line.request_id and f" id={line.request_id}",
        f" woke from {line.wake.get('from')} in {line.wake.get('ms')}ms"
        if isinstance(line.wake, dict)
        else "",
        line.message and f" {line.message}",
    ]
    return f"{clean(f'{line.method} {line.path}')} {status}{clean(''.join(parts))}"


def _event(raw: bytes, colour: bool) -> str:
    line = msgspec.json.decode(raw)
    own = [(name, value) for name, value in line.items() if name not in _SHOWN_APART]
    facts = [
        f"{name}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in (*own, *line.get("attributes", {}).items())
        if value is not None
    ]
    text = clean(" ".join(filter(None, [f"[{line.get('event', 'platform')}]", line.get("message"), *facts])))
    return f"{YELLOW}{text}{RESET}" if colour else text
