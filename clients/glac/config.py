"""Where the server is and which key it gets: arguments first, then the environment, then `glac login`."""

import os
import tempfile
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs

from glac.errors import GlacError

DEFAULT_URL = "http://127.0.0.1:8000"
KeyKind = Literal["project", "core"]


class Saved(msgspec.Struct):
    version: int = 1
    url: str = DEFAULT_URL
    # By URL, so that a key never goes to another server than the one that it was saved for.
    keys: dict[str, dict[KeyKind, str]] = {}


def path() -> Path:
    return platformdirs.user_config_path("glac") / "login.json"


def load() -> Saved:
    try:
        return msgspec.json.decode(path().read_bytes(), type=Saved)
    except FileNotFoundError:
        return Saved()
    except OSError, msgspec.DecodeError:
        raise GlacError(f"{path()} cannot be read. Delete it, and run `glac login`.", status=400) from None


def save(saved: Saved) -> None:
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file is its owner's alone from the start.
    with tempfile.NamedTemporaryFile(dir=path().parent, delete=False) as draft:
        draft.write(msgspec.json.encode(saved))
    Path(draft.name).replace(path())


def find_url(given: str | None = None) -> str:
    return (given or _variable("GLAC_URL") or load().url).strip().rstrip("/")


def find_key(kind: KeyKind, url: str) -> str:
    variable = "SANDSCOPE_CORE_KEY" if kind == "core" else "GLAC_API_KEY"
    key = _variable(variable) or load().keys.get(url, {}).get(kind) or _variable("GLAC_API_KEY")
    if not key or (kind == "core" and key.startswith("ssk_proj_")):
        name = "the Core key" if kind == "core" else "a project key"
        raise GlacError(f"This needs {name}: set {variable}, or run `glac login`.", status=401, code="no_key")
    return key


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
