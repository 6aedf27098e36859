"""The Sandscope SDK.

`glac.app(name)`, `glac.destinations` and `glac.diagnostics` belong to a `Client()` that is set up from
GLAC_URL and GLAC_API_KEY, or by `glac login`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from glac.errors import GlacError
lazy from glac.admin import AdminClient, SandboxAdminClient
lazy from glac.agents import Diagnostics
lazy from glac.apps import App
lazy from glac.client import Client
lazy from glac.exports import Destinations

app: Callable[[str], App]
destinations: Destinations
diagnostics: Diagnostics

__all__ = ["AdminClient", "App", "Client", "GlacError", "SandboxAdminClient"]


@cache
def _default_client() -> Client:
    return Client()


def __getattr__(name: str) -> Any:
    if name in ("app", "destinations", "diagnostics"):
        return getattr(_default_client(), name)
    raise AttributeError(f"module 'glac' has no attribute {name!r}")
