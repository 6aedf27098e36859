"""HTTP, and the turning of every failure into a `GlacError`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import urllib3

from glac.errors import GlacError, invalid

CONNECT_SECONDS = 10
# Above the slowest route, a destination's test, and above a follow's keep-alive interval.
READ_SECONDS = 60
MAX_JSON_BYTES = 32 * 2**20

# An RFC 3339 time, a date, an age such as "2h", a datetime (a naive one is local), or an age.
Time = str | datetime | timedelta
Query = Mapping[str, Any]


def segment(text: object) -> str:
    """One part of a path, whatever characters it has."""
    if not str(text).strip("."):
        raise invalid("name", "more than dots or nothing")
    return quote(str(text), safe="", errors="replace")


class Transport:
    """It follows no redirect and repeats no request."""

    def __init__(self, url: str, key: str, *, timeout: float = READ_SECONDS) -> None:
        self.url, self._key = url, key.strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise GlacError("The key has a character that no key has.", status=400)
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username or parts.query or parts.fragment:
            raise invalid("url", "an address such as http://127.0.0.1:8000")
        limits = urllib3.Timeout(connect=min(CONNECT_SECONDS, timeout), read=timeout)
        self._pool = urllib3.PoolManager(retries=False, timeout=limits, maxsize=8)

    def open(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """A successful response, with its body still to be read."""
        pairs = {name: _text(value) for name, value in (query or {}).items() if value is not None}
        target = self.url + path + (f"?{urlencode(pairs, errors='replace')}" if pairs else "")
        agent_api = path.startswith("/api/")
        sent = {"X-Agent-Service-Token": self._key} if agent_api else {"Authorization": f"Bearer {self._key}"}
        sent |= {"User-Agent": "glac"} | ({"Content-Type": "application/json"} if body else {})
        with self.reaching():
            response = self._pool.urlopen(
                method,
                target,
                body=body,
                headers={**sent, **(headers or {})},
                preload_content=False,
                redirect=False,
            )
        if response.status >= 300:
            raise self._refusal(response)
        return response

    def call(self, method: str, path: str, query: Query | None = None, body: Any = None) -> Any:
        """Sends JSON, and returns the JSON that is answered."""
        return self.json(self.open(method, path, query, None if body is None else msgspec.json.encode(body)))

    def each(self, path: str, query: Query | None = None) -> Iterator[Any]:
        """Every object of a paged list."""
        after = None
        while True:
            page = self.call("GET", path, {"limit": 1000, **(query or {}), "after": after})
            yield from page["data"]
            if not (page.get("has_more") and page["data"]):
                return
            after = page["data"][-1]["id"]

    def json(self, response: urllib3.BaseHTTPResponse) -> Any:
        with self.reaching():
            data = response.read(MAX_JSON_BYTES + 1)
        if len(data) > MAX_JSON_BYTES:
            response.close()
            raise self.stranger("its answer is too large")
        try:
            return None if response.status == 204 else msgspec.json.decode(data)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise self.stranger("its answer is not JSON") from None

    def stranger(self, sign: str) -> GlacError:
        return GlacError(
            f"{self.url} does not answer as Sandscope does: {sign}.", status=502, code="invalid_response"
        )

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            reason = getattr(cause, "strerror", None) or cause
            raise GlacError(f"The connection to {self.url} failed: {reason}.", code="unreachable") from error

    def close(self) -> None:
        self._pool.clear()

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> GlacError:
        try:
            body = self.json(response)
        except GlacError:
            body = None
        said = body if isinstance(body, dict) else {}
        said = said["error"] if isinstance(said.get("error"), dict) else said
        wait = response.headers.get("Retry-After", "")
        return GlacError(
            str(said.get("message") or f"{self.url} answered HTTP {response.status}."),
            status=response.status,
            code=said.get("code") or said.get("error"),
            param=said.get("param"),
            retry_after=float(wait) if wait.isdecimal() else None,
        )


def _text(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case datetime():
            return value.astimezone().isoformat()
        case timedelta():
            return f"{value.total_seconds():.3f}s"
        case list() | tuple():
            return ",".join(value)
    return str(value)
