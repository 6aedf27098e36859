"""Calls to Core. The standard library's client keeps the command quick to start."""

import http.client
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import msgspec

from telemetry.run.access import Access


class CallFailed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def passing(self) -> bool:
        """Whether the same call may succeed later."""
        return self.status is None or self.status >= 500 or self.status in (408, 429)


def post(
    access: Access, path: str, body: bytes, *, timeout: float, headers: dict[str, str] | None = None
) -> Any:
    sent = {"Authorization": f"Bearer {access.secret}", "Content-Type": "application/json"} | (headers or {})
    try:
        url = urlsplit(access.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        if url.scheme not in ("http", "https") or not url.hostname:
            raise CallFailed(f"{access.url} is not an http:// or https:// address", 400)
        with closing(kind(url.netloc, timeout=timeout)) as connection:
            connection.request("POST", url.path + path, body, sent)
            response = connection.getresponse()
            status, data = response.status, response.read(2**20)
    except (OSError, http.client.HTTPException) as error:
        raise CallFailed(f"Core at {access.url} cannot be reached ({error})") from None
    except ValueError:
        raise CallFailed("GLAC_URL or GLAC_API_KEY has a character that it cannot have", 400) from None
    try:
        answer = msgspec.json.decode(data)
        if status < 300:
            return answer
        said = answer["error"]["message"].rstrip(".")
    except msgspec.DecodeError, LookupError, TypeError, AttributeError:
        raise CallFailed(f"{access.url} does not answer as Core does (HTTP {status})", status) from None
    raise CallFailed(f"Core answered {status}: {said}", status)
