"""Private PostgreSQL and Redis, in the data directory and on Unix sockets only."""

import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

import click
import psutil

from core.home import Home
from core.stack import programs
from core.stack.children import Child

NOBODY = 65534
POSTGRES_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_permissions": "0700",
    # Enough for the worker and eight web processes, with full pools.
    "max_connections": "200",
    # Fresh lines fill whatever is given, and the system caches the same files.
    "shared_buffers": "64MB",
    # Past this, its files are used again, which costs less than making new ones.
    "max_wal_size": "512MB",
    "checkpoint_warning": "0",
    "timezone": "UTC",
    # Compiling a plan costs more than any of our queries takes.
    "jit": "off",
    # The default of 4 suits spinning disks, and makes it scan where an index is far faster.
    "random_page_cost": "1.1",
    # A failed statement can hold log text.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


def private_servers(home: Home) -> list[Child]:
    """Those that the environment names no outside server for."""
    makers: dict[str, Callable[[Home], Child]] = {
        "SANDSCOPE_DATABASE_URL": postgres,
        "SANDSCOPE_REDIS_URL": redis,
    }
    return [make(home) for variable, make in makers.items() if not os.environ.get(variable)]


def postgres(home: Home, **overrides: str) -> Child:
    data = home.path / "postgres"
    version_file = data / "PG_VERSION"
    folder = programs.postgres_folder(home, int(version_file.read_text()) if version_file.exists() else None)
    as_user, owner = _unprivileged(home)
    if not data.exists():
        _create_cluster(home, [*as_user, folder / "initdb"], owner, sync=overrides.get("fsync") != "off")
    if data.stat().st_uid != owner:
        for path in [data, *data.rglob("*")]:
            os.lchown(path, owner, -1)
    for lock in (data / "postmaster.pid", home.sockets / ".s.PGSQL.5432.lock"):
        if not _is_held(lock, data):
            lock.unlink(missing_ok=True)
    settings = POSTGRES_SETTINGS | {"unix_socket_directories": f'"{home.sockets}"'} | overrides
    options = [f"--{name}={value}" for name, value in settings.items()]
    return Child(
        name="PostgreSQL",
        command=[*as_user, folder / "postgres", "-D", data, *options],
        log=home.folder("logs") / "postgres.log",
        stop_signal=signal.SIGINT,
        is_ready=lambda: _postgres_answers(folder, home),
    )


def redis(home: Home) -> Child:
    path = home.sockets / "redis.sock"
    options = {
        "port": "0",
        "unixsocket": path,
        "unixsocketperm": "700",
        "save": "",
        "dir": home.sockets,
        "hz": "2",
    }
    arguments: list[str | Path] = [
        part for name, value in options.items() for part in (f"--{name}", str(value))
    ]
    return Child(
        name="Redis",
        command=[programs.redis_program(home), *arguments],
        log=home.folder("logs") / "redis.log",
        is_ready=lambda: _accepts(path),
    )


def _unprivileged(home: Home) -> tuple[list[str], int]:
    """PostgreSQL refuses uid 0. Gives the command prefix that avoids it, and who then owns the files.

    Plain `su` would not do: the data may be under a home that only root can enter.
    """
    if os.geteuid() != 0:
        return [], os.geteuid()
    in_namespace = ["unshare", "--user", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
    # Containers forbid user namespaces, and one cannot enter another user's folders. In both cases it runs
    # as nobody, with leave to enter any folder.
    as_nobody = [
        *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=keep"),
        *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    ]
    for prefix, owner in ((in_namespace, 0), (as_nobody, NOBODY)):
        probe = [*prefix, "ls", str(home.folder("run"))]
        if shutil.which(prefix[0]) and subprocess.run(probe, capture_output=True).returncode == 0:
            return prefix, owner
    raise click.ClickException(
        "PostgreSQL cannot run as root here: run as an ordinary user, or set SANDSCOPE_DATABASE_URL."
    )


def _create_cluster(home: Home, initdb: list[str | Path], owner: int, *, sync: bool) -> None:
    """It is made under another name, so that an interrupted first start leaves no half of one."""
    shutil.rmtree(home.path / "postgres.new", ignore_errors=True)
    draft = home.folder("postgres.new")
    os.chown(draft, owner, -1)
    options = ["--username=sandscope", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    made = subprocess.run(
        [*initdb, *options, *([] if sync else ["--no-sync"]), draft], capture_output=True, text=True
    )
    if made.returncode:
        raise click.ClickException(f"PostgreSQL could not make its data directory: {made.stderr.strip()}")
    draft.rename(home.path / "postgres")


def _is_held(lock: Path, data: Path) -> bool:
    """PostgreSQL asks only whether the pid is in use, as it often is after a reboot or in a container."""
    try:
        holder = psutil.Process(abs(int(lock.read_text().partition("\n")[0])))
        return Path(holder.cwd()) == data.resolve()
    except FileNotFoundError, ValueError, psutil.NoSuchProcess:
        return False
    except PermissionError, psutil.AccessDenied:
        return True


def _postgres_answers(folder: Path, home: Home) -> bool:
    command = [
        str(folder / "pg_isready"),
        "-q",
        "-h",
        str(home.sockets),
        "-p5432",
        "-Usandscope",
        "-dpostgres",
    ]
    return subprocess.run(command).returncode == 0


def _accepts(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0
