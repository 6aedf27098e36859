"""The Sandscope SDK.

`glac.app(name)`, `glac.destinations` and `glac.diagnostics` belong to a `Client()` that is set up from
GLAC_URL and GLAC_API_KEY, or by `glac login`.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from glac.errors import GlacError

if TYPE_CHECKING:
    from glac.admin import AdminClient, SandboxAdminClient
    from glac.agents import Diagnostics
    from glac.apps import App
    from glac.client import Client
    from glac.exports import Destinations

    app: Callable[[str], App]
    destinations: Destinations
    diagnostics: Diagnostics

__all__ = ["AdminClient", "App", "Client", "GlacError", "SandboxAdminClient"]

# Loaded on first use, so that the command line starts without them.
_MODULES = {"AdminClient": "admin", "SandboxAdminClient": "admin", "App": "apps", "Client": "client"}


@cache
def _default_client() -> Client:
    return __getattr__("Client")()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"glac.{_MODULES[name]}"), name)
    if name in ("app", "destinations", "diagnostics"):
        return getattr(_default_client(), name)
    raise AttributeError(f"module 'glac' has no attribute {name!r}")
