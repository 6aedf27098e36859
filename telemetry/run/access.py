"""How `sandscope run` finds Core, and what it shows there."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass

from core.home import Home

DEFAULT_URL = "http://127.0.0.1:8000"


class Unwatched(Exception):
    """The command cannot be watched. The text says why."""


@dataclass(frozen=True)
class Access:
    url: str
    secret: str


def owner_secret(local_node_key: str) -> str:
    """Proves that its holder can read the data directory, and is good only for opening and ending a run.

    Whatever listens at a stopped stack's address gets this, and not a key that can do more.
    """
    return "owner_" + hmac.new(local_node_key.encode(), b"sandscope run", "sha256").hexdigest()


def find_access(environment: Mapping[str, str]) -> Access:
    home = Home.from_environment()
    url, key = (environment.get(name, "").strip() for name in ("GLAC_URL", "GLAC_API_KEY"))
    try:
        address = home.address_file.read_text().strip()
        key = key or owner_secret(home.local_node_key)
    except OSError:
        if not key:
            raise Unwatched(
                f"no Sandscope data can be read in {home.path}. "
                "Start `sandscope up`, or set GLAC_URL and GLAC_API_KEY"
            ) from None
        address = DEFAULT_URL
    return Access((url or address).rstrip("/"), key)
