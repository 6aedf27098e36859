"""All outbound HTTP. Users choose the URLs, so this must never become a way into the operator's network."""

import asyncio
import atexit
import errno
import socket
import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from django.conf import settings
from django.dispatch import Signal
from yarl import URL
lazy import aiohttp
lazy from aiohttp import ClientSession

from core.errors import Invalid
from core.models import Project

MAX_URL_LENGTH = 2000
MAX_REPLY_BYTES = 64 * 1024
# A look-up that hangs holds its thread, and must not starve the others.
RESOLVER_THREADS = 64
# A NAT64 gateway passes these on to the IPv4 address in their last 32 bits.
NAT64 = ip_network("64:ff9b::/96")
REASONS = {
    "dns": "its name did not resolve",
    "tls": "the TLS handshake failed",
    "refused": "the connection was refused",
    "unreachable": "there is no route to it",
    "timeout": "it did not answer in time",
    "tcp_reset": "it closed the connection without an answer",
    "stream_interrupted": "its answer was cut short or was not HTTP",
}

# project: Project, host: str, failure: str | None (a key of REASONS; None for any HTTP answer).
# A refused address is no news about the network, and sends nothing.
call_finished = Signal()


class OutboundError(Exception):
    """No HTTP answer came. The message names the host, and never a header, path or query."""


class Refused(OutboundError):
    def __init__(self, address: str) -> None:
        super().__init__(
            f"{address} is not a public address. To reach it, the operator must add it, or a CIDR that "
            "holds it, to SANDSCOPE_OUTBOUND_ALLOW."
        )


class NetworkFailure(OutboundError):
    def __init__(self, host: str, subcategory: str) -> None:
        super().__init__(f"Could not reach {host}: {REASONS[subcategory]}.")
        self.subcategory = subcategory


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


def parse_url(text: str, *, param: str | None = None) -> URL:
    """Raises `Invalid` for what `request` cannot call. It looks nothing up."""
    try:
        url = URL(text.strip())
        (url.raw_host or "").encode("idna")
        usable = url.scheme in ("http", "https") and url.host and url.port and " " not in url.host
    except ValueError:
        usable = False
    if not usable or len(text) > MAX_URL_LENGTH or not text.strip().isprintable():
        raise Invalid(
            "Give an http:// or https:// URL with a host, of at most 2,000 characters.", param=param
        )
    if url.user is not None or url.password is not None:
        raise Invalid("A URL may not hold a user or a password. Put credentials in a header.", param=param)
    return url


def permitted(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        embedded = IPv4Address(address.packed[-4:]) if address in NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or embedded or address
    if any(address in ip_network(cidr, strict=False) for cidr in settings.OUTBOUND_ALLOW):
        return True
    special = address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    return address.is_global and not special


def check_address(url: URL) -> None:
    """Raises `Refused` now, for a URL that `request` would refuse later. It connects to nothing."""
    try:
        found = [
            str(info[4][0]) for info in socket.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
        ]
    except OSError:
        return
    if not any(map(permitted, found)):
        raise Refused(found[0])


def request(
    method: str,
    url: str,
    *,
    project: Project | None = None,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    timeout: float = 10,
    max_bytes: int = MAX_REPLY_BYTES,
) -> Reply:
    """Returns any HTTP answer, a redirect too, with the first `max_bytes` of its body.

    `timeout` bounds the whole call, look-up included. With a project, `call_finished` tells the outcome.
    """
    target = parse_url(url)
    host = target.host or ""
    with _starting:
        loop = _loop()
    exchange = _exchange(method, target, headers or {}, body, timeout, max_bytes)
    failure = None
    try:
        reply = asyncio.run_coroutine_threadsafe(exchange, loop).result()
    except NetworkFailure as error:
        failure = error
    if project is not None:
        call_finished.send_robust(None, project=project, host=host, failure=failure and failure.subcategory)
    if failure:
        raise failure
    return reply


_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop serves all threads, so that connections are reused and a deadline can cut any step short."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(RESOLVER_THREADS, "resolver"))
    threading.Thread(target=loop.run_forever, name="outbound", daemon=True).start()
    return loop


def _checked_socket(info: Any) -> socket.socket:
    """Sees the very address that is about to be connected to, whether it was looked up or in the URL."""
    family, kind, protocol, _, (address, *_) = info
    if not permitted(address):
        raise Refused(address)
    return socket.socket(family, kind, protocol)


@cache
def _connector() -> Any:
    class Resolver(aiohttp.ThreadedResolver):
        """A name may have addresses of both kinds, as `localhost` has when only IPv4 is allowed."""

        async def resolve(self, host: str, port: int = 0, family: Any = socket.AF_INET) -> Any:
            found = await super().resolve(host, port, family)
            return [entry for entry in found if permitted(entry["host"])] or found[:1]

    async def close() -> None:
        await connector.close(abort_ssl=True)

    connector = aiohttp.TCPConnector(
        resolver=Resolver(), socket_factory=_checked_socket, use_dns_cache=False, limit=0
    )
    atexit.register(lambda: asyncio.run_coroutine_threadsafe(close(), _loop()).result(1))
    return connector


def _session() -> ClientSession:
    """One for each call, so that no cookie passes from one project's call to another's."""
    return aiohttp.ClientSession(
        connector=_connector(),
        connector_owner=False,
        headers={"User-Agent": f"Sandscope/{settings.VERSION}"},
    )


async def _exchange(
    method: str, url: URL, headers: Mapping[str, str], body: bytes | None, timeout: float, max_bytes: int
) -> Reply:
    try:
        async with (
            asyncio.timeout(timeout),
            _session() as session,
            session.request(method, url, headers=headers, data=body, allow_redirects=False) as response,
        ):
            content = b""
            while len(content) < max_bytes and (
                part := await response.content.read(max_bytes - len(content))
            ):
                content += part
            return Reply(response.status, response.headers, content)
    except aiohttp.InvalidURL:
        raise Refused(url.host or "") from None
    except (aiohttp.ClientError, OSError) as error:
        # The library's own errors quote the request, headers and all.
        raise NetworkFailure(url.host or "", _subcategory(error)) from None


def _subcategory(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "dns"
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return "tls"
    code = getattr(error, "errno", None)
    if isinstance(error, TimeoutError) or code == errno.ETIMEDOUT:
        return "timeout"
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientResponseError):
        return "stream_interrupted"
    if code == errno.ECONNREFUSED:
        return "refused"
    if isinstance(error, aiohttp.ClientConnectorError) and code != errno.ECONNRESET:
        return "unreachable"
    return "tcp_reset"
