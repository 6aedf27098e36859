"""Our own processes, as children of `up`."""

import socket
import sys
from dataclasses import dataclass

from core.home import Home
from core.stack.children import Child

MALLOC = {
    # glibc gives each thread an arena of its own, and holds on to what is freed in it.
    "MALLOC_ARENA_MAX": "2",
    # Left to itself, it hands a large write's buffers back each time, and the next must fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(8 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @property
    def reachable_host(self) -> str:
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)

    @property
    def url(self) -> str:
        host = self.reachable_host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def listen(self, backlog: int | None = None) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        return socket.create_server((self.host, self.port), family=family, backlog=backlog)

    def accepts(self) -> bool:
        try:
            socket.create_connection((self.reachable_host, self.port), timeout=1).close()
        except OSError:
            return False
        return True


def sandscope(*arguments: object) -> list[str]:
    # -P keeps the working directory off the path, where a user's `console.py` would shadow our app.
    return [sys.executable, "-P", "-m", "core.commands", *map(str, arguments)]


def role(name: str, *arguments: object, listens: Address | None = None, **env: str) -> Child:
    if listens:
        arguments = (*arguments, "--host", listens.host, "--port", listens.port)
    child = Child(name=f"The {name} process", command=sandscope(name, *arguments), env=MALLOC | env)
    if listens:
        child.is_ready = listens.accepts
    return child


def machine_roles(home: Home, core: Address, gateway: Address | None, discover: str) -> list[Child]:
    key = home.local_node_key
    node = ["--core", core.url, "--state-dir", home.folder("node"), "--discover", discover]
    if gateway is None:
        return [role("node", *node, SANDSCOPE_NODE_KEY=key)]
    edge = ["--core", core.url, "--state-dir", home.folder("edge")]
    return [
        role("node", *node, "--gateway-listen", "127.0.0.1:0", SANDSCOPE_NODE_KEY=key),
        role("edge", *edge, listens=gateway, SANDSCOPE_NODE_KEY=key),
    ]
