from typing import Any, Unpack

from glac.shapes import Destination, DestinationSettings
from glac.transport import Transport, segment

PATH = "/v1/destinations"


class Destinations:
    """Where a project's data is exported. All but reading needs a key with the `admin` scope."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(self, name: str, **settings: Unpack[DestinationSettings]) -> Destination:
        """The receiver is sent a test record first. If it refuses that, nothing is stored."""
        return self._transport.call("POST", PATH, body={"name": name, **settings})

    def get(self, name: str) -> Destination:
        return self._transport.call("GET", f"{PATH}/{segment(name)}")

    def update(self, name: str, **settings: Unpack[DestinationSettings]) -> Destination:
        return self._transport.call("PATCH", f"{PATH}/{segment(name)}", body=settings)

    def delete(self, name: str) -> None:
        self._transport.call("DELETE", f"{PATH}/{segment(name)}")

    def test(self, name: str) -> dict[str, Any]:
        """Sends a test record. Raises a `GlacError` with status 422 if the receiver does not take it."""
        return self._transport.call("POST", f"{PATH}/{segment(name)}/test")

    def list(self) -> list[Destination]:
        return [*self._transport.each(PATH)]
