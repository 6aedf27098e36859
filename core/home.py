"""The data directory: its layout, and the secrets kept in it. Free of Django, so a node can use it."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import platformdirs

# A Unix socket's path holds about 100 bytes, and PostgreSQL adds a file name to this folder.
MAX_SOCKET_DIR_BYTES = 80


def new_key(kind: Literal["core", "proj", "node"]) -> str:
    """The fixed shape lets log masking recognise our keys."""
    return f"ssk_{kind}_{secrets.token_hex(24)}"


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def from_environment(cls) -> Home:
        chosen = os.environ.get("SANDSCOPE_DATA_DIR") or platformdirs.user_data_dir("sandscope")
        return cls(Path(chosen).expanduser().resolve())

    def folder(self, name: str) -> Path:
        """A folder that only its owner can enter, made on first use."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / name).mkdir(mode=0o700, exist_ok=True)
        return self.path / name

    @property
    def sockets(self) -> Path:
        if len(bytes(self.path / "run")) <= MAX_SOCKET_DIR_BYTES:
            return self.folder("run")
        short = Path("/tmp") / f"sandscope-{hashlib.sha256(bytes(self.path)).hexdigest()[:16]}"
        short.mkdir(mode=0o700, exist_ok=True)
        if short.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{short} belongs to another user: remove it, or shorten the data path.")
        return short

    @property
    def database_url(self) -> str:
        return f"postgres:///postgres?user=sandscope&host={quote(str(self.sockets))}"

    @property
    def redis_url(self) -> str:
        return f"unix://{quote(str(self.sockets))}/redis.sock"

    @property
    def address_file(self) -> Path:
        """Holds the URL of the stack that last ran on this data."""
        return self.path / "address"

    @property
    def starting_file(self) -> Path:
        """Exists while `up` starts, so that /health waits for every process and not only the web one."""
        return self.path / "run" / "starting"

    @property
    def core_key(self) -> str:
        return self.secret("core_key", lambda: new_key("core"))

    @property
    def local_node_key(self) -> str:
        return self.secret("local_node_key", lambda: new_key("node"))

    def secret_file(self, name: str) -> Path:
        return self.folder("secrets") / name

    def store_secret(self, name: str, value: str) -> None:
        self.secret_file(name).touch(mode=0o600)
        self.secret_file(name).write_text(value + "\n")

    def secret(self, name: str, make: Callable[[], str]) -> str:
        """`SANDSCOPE_<NAME>` if set, else the stored value, which the first caller makes."""
        if given := os.environ.get(f"SANDSCOPE_{name.upper()}", "").strip():
            return given
        file = self.secret_file(name)
        if not file.exists():
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
                draft.write(make() + "\n")
                draft.flush()
                os.fsync(draft.fileno())
                # A link appears whole or not at all, so processes that start together agree.
                os.link(draft.name, file)
        return file.read_text().strip()
