import sys

import click

import glac
from glac.cli import output
lazy from glac import config


def ask_secret(label: str) -> str:
    """From the terminal without echo, or else a line of standard input."""
    if sys.stdin.isatty():
        return click.prompt(label, hide_input=True, err=True, default="", show_default=False).strip()
    if not (secret := sys.stdin.buffer.readline().decode("utf-8-sig", "replace").strip()):
        raise click.UsageError(f"{label}: give it on standard input, or run this in a terminal.")
    return secret


@click.command()
@click.option("--url", help="[default: GLAC_URL, or the last one used]")
def login(url: str | None) -> None:
    """Check a project key or the Core key, and save it.

    The key is asked for, or read from standard input.
    """
    url = config.find_url(url)
    if not (key := ask_secret(f"Key for {url}")):
        raise click.UsageError("No key was given.")
    kind: config.KeyKind = "project"
    try:
        glac.Client(url, key).account()
    except glac.GlacError as refusal:
        # A key that may not read is still a key.
        if refusal.status not in (401, 403):
            raise
        if refusal.status == 401:
            kind = "core"
            _check_core_key(url, key)
    saved = config.load()
    saved.url = url
    saved.keys.setdefault(url, {})[kind] = key
    config.save(saved)
    output.say(f"Saved the {'Core' if kind == 'core' else 'project'} key for {url} in {config.path()}.")


def _check_core_key(url: str, key: str) -> None:
    try:
        glac.AdminClient(url, key).list_nodes()
    except glac.GlacError as refusal:
        raise click.ClickException(
            f"{url} does not know this key." if refusal.status == 401 else refusal.message
        ) from None


@click.command()
def logout() -> None:
    """Forget every saved key."""
    config.path().unlink(missing_ok=True)
