from typing import Any, Literal

from glac.logs import Log
from glac.shapes import AppInfo, LogUsageDay, Metrics
from glac.transport import Time, Transport, segment


class App(Log):
    """Get one from `Client.app`."""

    def __init__(self, transport: Transport, name: str) -> None:
        self.name, self._path = name, f"/v1/apps/{segment(name)}"
        super().__init__(transport, f"{self._path}/logs")

    def get(self) -> AppInfo:
        return self._transport.call("GET", self._path)

    def update(self, *, logs: dict[str, Any] | None = None, traces: dict[str, Any] | None = None) -> AppInfo:
        """Changes the given settings, and leaves the others."""
        return self._transport.call("PATCH", self._path, body={"logs": logs or {}, "traces": traces or {}})

    def metrics(
        self,
        *,
        since: Time | None = None,
        until: Time | None = None,
        by: Literal["minute", "hour"] | None = None,
    ) -> Metrics:
        return self._transport.call("GET", f"{self._path}/metrics", {"from": since, "to": until, "by": by})

    def log_usage(self, *, days: int | None = None) -> list[LogUsageDay]:
        """What was printed each UTC day, and how much of it was kept, not kept or dropped."""
        return self._transport.call("GET", f"{self._log_path}/usage", {"days": days})["data"]
