"""What the project's client and the admin's have in common."""

from typing import Self

from glac import config
from glac.transport import Transport


class BaseClient:
    def __init__(self, kind: config.KeyKind, url: str | None, key: str | None, timeout: float) -> None:
        self.url = config.find_url(url)
        self._transport = Transport(self.url, key or config.find_key(kind, self.url), timeout=timeout)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
