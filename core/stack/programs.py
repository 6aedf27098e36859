"""Finds PostgreSQL and Redis on this machine, or installs conda-forge's builds in the data directory."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import click

from core.home import Home

OLDEST_POSTGRES = 15
NEWEST_POSTGRES = 18
# Where Debian, Red Hat, Homebrew and Postgres.app keep servers that are not on PATH.
POSTGRES_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def postgres_folder(home: Home, major: int | None) -> Path:
    """The folder of the server programs: of this major version, or else of the newest one."""
    folders = [folder for pattern in POSTGRES_FOLDERS for folder in Path("/").glob(pattern)]
    if on_path := shutil.which("postgres"):
        folders.append(Path(on_path).resolve().parent)
    folders += home.path.glob("programs/postgresql-*/bin")
    found = {_major(folder): folder for folder in set(folders) if _is_whole(folder)}
    usable = [version for version in found if version == major or (not major and version >= OLDEST_POSTGRES)]
    if usable:
        return found[max(usable)]
    major = major or NEWEST_POSTGRES
    return install(home, f"postgresql-{major}", f"postgresql {major}.*")


def redis_program(home: Home) -> Path:
    if on_path := shutil.which("valkey-server") or shutil.which("redis-server"):
        return Path(on_path)
    return install(home, "valkey", "valkey-server") / "valkey-server"


def _is_whole(folder: Path) -> bool:
    """Client packages fill these folders too, and an install may have been interrupted."""
    return (
        (folder / "postgres").exists()
        and (folder / "initdb").exists()
        and not _marker(folder.parent).exists()
    )


def _major(folder: Path) -> int:
    said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
    return int(number[0]) if (number := re.search(r"\d+", said)) else 0


def _marker(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.unfinished")


def install(home: Home, name: str, package: str) -> Path:
    prefix = home.folder("programs") / name
    if prefix.exists() and not _marker(prefix).exists():
        return prefix / "bin"
    click.echo(f"Installing {name} from conda-forge into {prefix}. This happens once.", err=True)
    _marker(prefix).touch()
    command = [sys.executable, "-P", "-m", "core.stack.conda", package, str(prefix)]
    if (done := subprocess.run(command, stdout=subprocess.PIPE, text=True)).returncode:
        raise click.ClickException(
            f"{name} could not be installed ({done.stdout.strip()}): install it with your package manager, "
            "or set SANDSCOPE_DATABASE_URL and SANDSCOPE_REDIS_URL."
        )
    _marker(prefix).unlink()
    return prefix / "bin"
