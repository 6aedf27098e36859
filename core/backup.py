"""A backup is one tar file: a manifest, a `pg_dump` of the database, the secrets and the stored objects."""

import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec
from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import connection
from django.utils import timezone
from psycopg.conninfo import make_conninfo

from core.errors import Conflict, Invalid, Unavailable
from core.stack.programs import postgres_folder
from core.storage import objects_held

FORMAT = 1
MANIFEST, DATABASE = "manifest.json", "database.dump"


class Manifest(msgspec.Struct):
    format: int
    sandscope: str
    made_at: str


def write_backup(target: Path) -> None:
    """The file appears only when it is whole, and only its owner can read it."""
    with (
        tempfile.NamedTemporaryFile(dir=target.parent, prefix=".sandscope-") as draft,
        tempfile.NamedTemporaryFile(dir=target.parent, prefix=".sandscope-") as dump,
    ):
        with tarfile.open(fileobj=draft, mode="w") as archive, objects_held():
            manifest = msgspec.json.encode(Manifest(FORMAT, settings.VERSION, timezone.now().isoformat()))
            _add(archive, MANIFEST, io.BytesIO(manifest), len(manifest))
            _postgres("pg_dump", "--format=custom", "--no-owner", "--no-privileges", f"--file={dump.name}")
            archive.add(dump.name, DATABASE)
            for secret in sorted(settings.HOME.folder("secrets").iterdir()):
                archive.add(secret, f"secrets/{secret.name}")
            for name in _stored_objects(""):
                with default_storage.open(name) as stored:
                    _add(archive, f"objects/{name}", stored, stored.size)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, target)


def restore_backup(source: Path) -> None:
    """The database comes last and in one transaction, so a restore that fails can be run again."""
    if connection.introspection.table_names():
        raise Conflict(
            "This install already has data: restore into a new data directory or an empty database."
        )
    try:
        with tarfile.open(source) as archive:
            members = {member.name: member for member in archive if member.isfile()}
            manifest = msgspec.json.decode(_open(archive, members[MANIFEST]).read(), type=Manifest)
            if manifest.format > FORMAT:
                raise Invalid(
                    f"Sandscope {manifest.sandscope} made this backup: restore it with that or a later one."
                )
            dump = members[DATABASE]
            for name, member in members.items():
                _restore_file(PurePosixPath(name), _open(archive, member))
            with tempfile.NamedTemporaryFile(dir=settings.HOME.path) as copy:
                shutil.copyfileobj(_open(archive, dump), copy)
                copy.flush()
                _postgres("pg_restore", "--single-transaction", "--no-owner", copy.name)
    except tarfile.TarError, EOFError, KeyError, msgspec.DecodeError:
        raise Invalid(f"{source} is not a whole Sandscope backup.") from None


def _restore_file(name: PurePosixPath, content: IO[bytes]) -> None:
    match name.parts:
        case ("secrets", secret):
            settings.HOME.store_secret(secret, content.read().decode().strip())
        case ("objects", *path):
            default_storage.save("/".join(path), File(content))


def _stored_objects(folder: str) -> Iterator[str]:
    # A folder that was empty may have been removed since it was listed.
    with suppress(FileNotFoundError):
        folders, files = default_storage.listdir(folder)
        yield from (folder + file for file in files)
        for inner in folders:
            yield from _stored_objects(f"{folder}{inner}/")


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes], size: int) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, 0o600
    archive.addfile(member, content)


def _open(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(member)
    assert content is not None
    return content


def _postgres(program: str, *arguments: str) -> None:
    """Runs a client program of the server's own version, with the password kept off its command line."""
    folder = postgres_folder(settings.HOME, connection.pg_version // 10000)  # type: ignore[attr-defined]
    given = {
        name: value
        for name, value in connection.get_connection_params().items()
        if isinstance(value, str | int)
    }
    password = {"PGPASSWORD": str(given.pop("password"))} if "password" in given else {}
    database = make_conninfo("", **given)
    command = [str(folder / program), "--no-password", f"--dbname={database}", *arguments]
    done = subprocess.run(command, env=os.environ | password, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{program} failed: {done.stderr.strip()}")
