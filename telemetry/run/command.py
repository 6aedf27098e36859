import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from telemetry.node.host import machine_id
from telemetry.node.processes import process_id
from telemetry.run import environment
from telemetry.run.access import Access, Unwatched, find_access
from telemetry.run.api import CallFailed, post
from telemetry.run.child import Child
from telemetry.run.streams import Streams
from telemetry.run.upload import Uploader

# The longest that a Core which hangs can hold a command up, at each end.
CALL_SECONDS = 5


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", help="The session's name.  [default: the program's]")
@click.option("--record", is_flag=True, help="Store what a terminal program shows on its screen.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(name: str | None, record: bool, command: tuple[str, ...]) -> None:
    """Run a command as a watched session.

    Its input, output and exit code are passed on, and it runs even if Core is down. If you cannot read
    the data directory, set GLAC_URL and GLAC_API_KEY.
    """
    streams = Streams(record=record)
    started_at = time.time()
    child = Child(command, streams.descriptors, terminal=streams.terminal)
    opening = {
        "name": click.format_filename(name or Path(command[0]).name)[:255],
        "machine_id": machine_id(),
        "native_id": process_id(child.pid),
        "started_at": started_at,
        "output_stored": record or not streams.on_terminal,
    }
    own = environment.users_own(os.environ)
    try:
        access = find_access(own)
        session = _open(access, opening)
    except Unwatched as reason:
        _say(f"the command is not watched: {reason}")
        child.release(environment.without_secrets(os.environ))
        sys.exit(_exit_code(streams.relay(child, lambda stream, data: None)))

    token = Access(access.url, session.token)
    child.release(environment.for_session(own, session.id, token))
    uploader = Uploader(token, session.id)
    outcome = streams.relay(child, uploader.feed)
    end = {"exit_code": _exit_code(outcome), "signal": -outcome if outcome < 0 else None, "at": time.time()}
    with suppress(KeyboardInterrupt):
        if left := uploader.finish():
            _say(left)
    with suppress(KeyboardInterrupt):
        try:
            post(access, f"/v1/sandboxes/{session.id}/end", msgspec.json.encode(end), timeout=CALL_SECONDS)
        except CallFailed as error:
            _say(f"the command's end was not recorded: {error}")
    sys.exit(_exit_code(outcome))


class _Session(msgspec.Struct):
    id: str
    token: str


def _open(access: Access, opening: dict[str, object]) -> _Session:
    try:
        answer = post(access, "/v1/sandboxes", msgspec.json.encode(opening), timeout=CALL_SECONDS)
        return msgspec.convert(answer, _Session)
    except CallFailed as error:
        hint = ". Set GLAC_API_KEY to a key with the write scope" if error.status in (401, 403) else ""
        raise Unwatched(f"{error}{hint}") from None
    except msgspec.ValidationError:
        raise Unwatched(f"{access.url} does not answer as Core does") from None


def _exit_code(outcome: int) -> int:
    """As a shell gives it."""
    return outcome if outcome >= 0 else 128 - outcome


def _say(sentence: str) -> None:
    with suppress(OSError):
        click.echo(f"sandscope run: {sentence}.", err=True)
