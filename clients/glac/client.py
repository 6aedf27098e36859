from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Unpack
from uuid import UUID

from glac.agents import Diagnostics
from glac.apps import App
from glac.base import BaseClient
from glac.errors import GlacError
from glac.exports import Destinations
from glac.logs import Log
from glac.reports import Reports
from glac.shapes import AppInfo, LogQuery
from glac.streams import LogStream
from glac.transport import READ_SECONDS, segment


class Client(BaseClient):
    """One project, by its key. Threads may share it."""

    def __init__(
        self, url: str | None = None, key: str | None = None, *, timeout: float = READ_SECONDS
    ) -> None:
        super().__init__("project", url, key, timeout)
        self.destinations = Destinations(self._transport)
        self.diagnostics = Diagnostics(self._transport)
        self.reports = Reports(self._transport, "/v1", "/v1/sandboxes")

    def app(self, name: str) -> App:
        """Makes no request."""
        return App(self._transport, name)

    def create_app(self, name: str) -> App:
        self._transport.call("POST", "/v1/apps", body={"name": name})
        return self.app(name)

    def list_apps(self) -> list[AppInfo]:
        return sorted(self._transport.each("/v1/apps"), key=lambda app: app["name"])

    def list_sessions(self) -> Iterator[dict[str, Any]]:
        """Newest first. Pages are fetched as they are needed."""
        return self._transport.each("/v1/sandboxes")

    def find_session(self, id_or_name: str) -> str:
        """The id itself, or that of the newest session with this name."""
        with suppress(ValueError):
            return str(UUID(id_or_name))
        named = self._transport.each("/v1/sandboxes", {"name": id_or_name, "limit": 1})
        if id_or_name and (session := next(named, None)):
            return session["id"]
        raise GlacError("No session has this id or name.", status=404, code="not_found_error")

    def output(self, session_id: str, command: str = "exe-start") -> Log:
        """The output of a command in a session, by default its main one."""
        return Log(self._transport, f"/v1/sandboxes/{segment(session_id)}/exec/{segment(command)}/output")

    def search_logs(self, **query: Unpack[LogQuery]) -> LogStream:
        """The lines of all the project's apps, each with its `app`."""
        return LogStream(self._transport, "/v1/logs", query)

    def trace(self, trace_id: str) -> dict[str, Any]:
        return self._transport.call("GET", f"/v1/traces/{segment(trace_id)}")

    def account(self) -> dict[str, Any]:
        """The plan, and its limits."""
        return self._transport.call("GET", "/v1/account")
