import errno
import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from types import FrameType

import click

from core.home import Home
from core.stack import children, roles, servers, welcome
from core.stack.children import Child
from core.stack.lock import data_lock
from core.stack.roles import Address

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PORT = click.IntRange(1, 65535)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT, default=8000, show_default=True, help="For the API and the Console.")
@click.option("--gateway-port", type=PORT, help="Also route requests to apps, on this port.")
@click.option(
    "--discover",
    type=click.Choice(["all", "labelled", "off"], case_sensitive=False),
    default="all",
    envvar="SANDSCOPE_DISCOVER",
    show_default=True,
    help="Which containers to watch without being told.",
)
def up(host: str, port: int, gateway_port: int | None, discover: str) -> None:
    """Run the whole stack on this machine."""
    home = Home.from_environment()
    core, gateway = Address(host, port), Address(host, gateway_port) if gateway_port else None
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        _claim_data(home, stack)
        _check_ports({"--port": core, "--gateway-port": gateway})
        for number in STOP_SIGNALS:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                signal.signal(number, _interrupt)
        # uv installs no bytecode, and without any each of five processes compiles Django at every start.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        running: list[Child] = []

        def start(group: list[Child]) -> None:
            # Groups stop in the reverse order, so nothing loses what it depends on while it runs.
            stack.callback(children.stop_all, group)
            children.start_all(group)
            running.extend(group)

        home.starting_file.touch()
        stack.callback(home.starting_file.unlink, missing_ok=True)
        start(servers.private_servers(home))
        if subprocess.run(roles.sandscope("migrate")).returncode:
            raise SystemExit(1)
        worker = roles.role("worker", SANDSCOPE_DISCOVER=discover)
        start([roles.role("web", listens=core), worker, roles.role("beat")])
        start(roles.machine_roles(home, core, gateway, discover))
        node = welcome.wait_for_local_node(home, core)
        home.address_file.write_text(core.url + "\n")
        home.starting_file.unlink()
        click.echo(welcome.welcome(home, core, gateway, discover, node))
        while True:
            time.sleep(0.5)
            for child in running:
                child.keep_alive()


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A second Ctrl-C must not cut short the stopping of children.
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    raise KeyboardInterrupt


def _claim_data(home: Home, stack: ExitStack) -> None:
    try:
        held = stack.enter_context(data_lock(home))
    except OSError as error:
        raise click.ClickException(
            f"{home.path} cannot be used ({error.strerror}): set SANDSCOPE_DATA_DIR to a folder that you own."
        ) from None
    if not held:
        raise click.ClickException(
            f"Sandscope is already running on {home.path}: stop that one, or set SANDSCOPE_DATA_DIR to "
            "another folder."
        )


def _check_ports(addresses: dict[str, Address | None]) -> None:
    with ExitStack() as listeners:
        for option, address in addresses.items():
            if address is None:
                continue
            try:
                listeners.enter_context(address.listen())
            except OSError as error:
                problems = {errno.EADDRINUSE: "is already in use", errno.EACCES: "needs root"}
                if problem := problems.get(error.errno or 0):
                    message = f"Port {address.port} {problem}: choose another with {option}."
                else:
                    message = f"This machine cannot listen on {address.host}: choose another with --host."
                raise click.ClickException(message) from None
