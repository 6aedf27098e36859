"""Docker's API without a thread for each stream. The Docker SDK says where the engine is."""

import ssl
from typing import Any

import aiohttp
import docker

from telemetry.node.docker.watcher import Watcher

# A stream may be silent for ever, so only connecting has a limit.
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=15)
# What one container's unread output may take in memory is a small multiple of this.
BUFFER_BYTES = 2**15


class Unreadable(Exception):
    """A log cannot be had from this engine. The text says why."""


class Engine:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._session: aiohttp.ClientSession | None = None

    async def request(self, method: str, path: str, **query: Any) -> aiohttp.ClientResponse:
        if (client := self._watcher.client) is None:
            raise aiohttp.ClientConnectionError("Docker is not connected.")
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=_connector(client), timeout=TIMEOUT, read_bufsize=BUFFER_BYTES
            )
        base = client.base_url.replace("http+docker://", "http://")
        return await self._session.request(method, f"{base}/v{client.api_version}{path}", params=query)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _connector(client: docker.APIClient) -> aiohttp.BaseConnector:
    if not client.base_url.startswith("http+docker://"):
        tls = ssl.create_default_context(cafile=client.verify if isinstance(client.verify, str) else None)
        if not client.verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if isinstance(client.cert, tuple):
            tls.load_cert_chain(*client.cert)
        return aiohttp.TCPConnector(limit=0, force_close=True, ssl=tls)
    if socket_path := getattr(client.get_adapter(client.base_url), "socket_path", None):
        return aiohttp.UnixConnector(socket_path, limit=0, force_close=True)
    raise Unreadable("Logs are read over Docker's socket or TCP, not SSH. Run the node on Docker's machine.")
