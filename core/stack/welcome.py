"""What `up` prints once it is ready."""

import json
import os
import time
from contextlib import suppress
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from core.home import Home
from core.stack.roles import Address

NODE_WAIT_SECONDS = 20


def wait_for_local_node(home: Home, core: Address) -> dict[str, Any] | None:
    """The local node as the API lists it, once it has reported. It is the oldest one."""
    request = Request(
        f"{core.url}/core/v1/sandbox/nodes", headers={"Authorization": f"Bearer {home.core_key}"}
    )
    deadline = time.monotonic() + NODE_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), build_opener(ProxyHandler({})).open(request, timeout=5) as response:
            node = json.load(response)["data"][0]
            if node["online"]:
                return node
        time.sleep(0.1)
    return None


def welcome(
    home: Home, core: Address, gateway: Address | None, discover: str, node: dict[str, Any] | None
) -> str:
    # Behind a proxy, the local address may be refused, or lose the secure cookies.
    where = f"at {public} " if (public := os.environ.get("SANDSCOPE_PUBLIC_URL")) else ""
    rows = {
        "Sign in": f"{where}as admin; the password is in {_place(home, 'admin_password')}",
        "Core key": f"in {_place(home, 'core_key')}; issue project keys in the Console",
        "Watching": _watching(discover, node),
        "Data": str(home.path),
    }
    if gateway:
        domain = os.environ.get("SANDSCOPE_GATEWAY_DOMAIN", "localhost")
        rows["Gateway"] = f"http://<app>.<project>.{domain}:{gateway.port}"
    table = "".join(f"  {name:<9} {text}\n" for name, text in rows.items())
    return f"\nSandscope is ready at {core.url}\n\n{table}\nPress Ctrl-C to stop."


def _place(home: Home, secret: str) -> str:
    variable = f"SANDSCOPE_{secret.upper()}"
    return variable if os.environ.get(variable, "").strip() else str(home.secret_file(secret))


def _watching(discover: str, node: dict[str, Any] | None) -> str:
    if node is None:
        return "nothing yet: the local node has not reported"
    containers = {
        "all": "its Docker containers",
        "labelled": "its labelled containers",
        "off": "registered containers",
    }
    watched = ["this machine", containers[discover] if node["provider_ready"] else ""]
    watched += [
        "E2B" if os.environ.get("E2B_API_KEY") else "",
        "whatever you start with `sandscope run -- COMMAND`",
    ]
    return ", ".join(filter(None, watched)) + ("" if node["provider_ready"] else " (Docker is not available)")
