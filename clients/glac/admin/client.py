import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal
from uuid import UUID

from glac.admin import history, nodes, observations
from glac.admin.checking import BAD_ANSWER, BAD_OBSERVATION, exact, rejecting, require
from glac.admin.checking import UUID as UUID_PATTERN
from glac.base import BaseClient
from glac.errors import GlacError, invalid
from glac.reports import Reports
from glac.transport import READ_SECONDS, segment

Ref = str | UUID
Record = dict[str, Any]
PROJECTS = "/core/v1/projects"
NODES = "/core/v1/sandbox/nodes"


class AdminClient(BaseClient):
    """The whole install, by its Core key. The runtime reads check their query, and then their answer."""

    def __init__(
        self, url: str | None = None, key: str | None = None, *, timeout: float = READ_SECONDS
    ) -> None:
        super().__init__("core", url, key, timeout)

    def list_runtime_observations(
        self, *, after: Ref | None = None, limit: int = 20, order: Literal["asc", "desc"] = "desc"
    ) -> observations.ObservationPage:
        if order not in ("asc", "desc"):
            raise invalid("order", "asc or desc")
        query = {
            "after": after and _id(after, "after"),
            "limit": _whole(limit, "limit", 1, 100),
            "order": order,
        }
        with rejecting(BAD_ANSWER):
            answer = self._transport.call("GET", "/core/v1/sandbox/runtime-observations", query)
            return observations.check_page(answer, limit)

    def iter_runtime_observations(self) -> Iterator[observations.ObservationRow]:
        """Every session's, newest first."""
        after = None
        while True:
            page = self.list_runtime_observations(after=after, limit=100)
            yield from page["data"]
            if not page["has_more"]:
                return
            after = page["last_id"]

    def retrieve_runtime_observation(
        self, project_id: Ref, session_id: Ref
    ) -> observations.RuntimeObservation:
        path = f"{_session(project_id, session_id)}/runtime-observation"
        with rejecting(BAD_OBSERVATION):
            found = observations.check_observation(self._transport.call("GET", path))
            require(found["id"] == _id(session_id, "session_id"), "it is another session's")
        return found

    def retrieve_runtime_history(
        self, project_id: Ref, session_id: Ref, *, start: int, end: int, max_points: int = 120
    ) -> history.RuntimeHistory:
        """From `start` up to `end`, in Unix seconds, at most a day apart."""
        now = int(time.time())
        asked = history.Range(
            start=_whole(start, "start", 0, now),
            end=_whole(end, "end", start + 1, min(start + history.MAX_RANGE_SECONDS, now + 1)),
        )
        query = {**asked, "max_points": _whole(max_points, "max_points", 2, 1000)}
        with rejecting(BAD_ANSWER):
            answer = self._transport.call("GET", f"{_session(project_id, session_id)}/runtime-history", query)
            return history.check_history(answer, _id(session_id, "session_id"), asked, max_points)

    def list_nodes(self) -> list[nodes.Node]:
        with rejecting(BAD_ANSWER):
            listed = exact(self._transport.call("GET", NODES), nodes.NodeList)
            return [nodes.check_node(node) for node in listed["data"]]

    def retrieve_node(self, node_id: Ref, range: nodes.NodeRange = "1h") -> nodes.NodeDetail:
        id = _id(node_id, "node_id")
        if range not in nodes.RESOLUTIONS:
            raise invalid("range", "1h, 6h or 24h")
        with rejecting(BAD_ANSWER):
            return nodes.check_detail(
                self._transport.call("GET", f"{NODES}/{id}", {"range": range}), id, range
            )

    def reports(self, project_id: Ref | None = None) -> Reports:
        """One project's, or the cost, waste and alerts of them all."""
        root = _project(project_id) if project_id else "/core/v1"
        return Reports(self._transport, root, f"{root}/sessions")

    def attach(
        self,
        project_id: Ref,
        provider_type: str,
        native_id: str,
        *,
        node_id: Ref | None = None,
        **session: Any,
    ) -> Record:
        """Makes a session for a running sandbox. Returns it, with its `allocation`."""
        made = self.create_session(project_id, **session)
        try:
            allocation = self.create_allocation(
                project_id, made["id"], provider_type, native_id, node_id=node_id
            )
        except GlacError as error:
            # With no answer the sandbox may have been attached, and deleting would take its data.
            if not error.passing:
                self.delete_session(project_id, made["id"])
            raise
        return made | {"allocation": allocation}

    def create_project(self, name: str, *, account_id: Ref | None = None) -> Record:
        return self._create(PROJECTS, name=name, account_id=account_id)

    def list_projects(self) -> list[Record]:
        return [*self._transport.each(PROJECTS)]

    def retrieve_project(self, project_id: Ref) -> Record:
        return self._transport.call("GET", _project(project_id))

    def delete_project(self, project_id: Ref) -> None:
        self._transport.call("DELETE", _project(project_id))

    def create_key(
        self, project_id: Ref, name: str, scopes: Sequence[str], *, user_id: str | None = None
    ) -> Record:
        """Its `key` is shown only this once."""
        return self._create(f"{_project(project_id)}/keys", name=name, scopes=scopes, user_id=user_id)

    def list_keys(self, project_id: Ref) -> list[Record]:
        return [*self._transport.each(f"{_project(project_id)}/keys")]

    def delete_key(self, project_id: Ref, key_id: Ref) -> None:
        self._transport.call("DELETE", f"{_project(project_id)}/keys/{_id(key_id, 'key_id')}")

    def create_session(
        self,
        project_id: Ref,
        *,
        mode: Literal["openai_hosted", "self_hosted", "none"] = "openai_hosted",
        id: Ref | None = None,
        name: str | None = None,
        metadata: Record | None = None,
    ) -> Record:
        return self._create(
            f"{_project(project_id)}/sessions", mode=mode, id=id, name=name, metadata=metadata
        )

    def list_sessions(self, project_id: Ref) -> Iterator[Record]:
        """Newest first. Pages are fetched as they are needed."""
        return self._transport.each(f"{_project(project_id)}/sessions")

    def retrieve_session(self, project_id: Ref, session_id: Ref) -> Record:
        return self._transport.call("GET", _session(project_id, session_id))

    def delete_session(self, project_id: Ref, session_id: Ref) -> None:
        self._transport.call("DELETE", _session(project_id, session_id))

    def create_allocation(
        self,
        project_id: Ref,
        session_id: Ref,
        provider_type: str,
        native_id: str,
        *,
        state: str = "running",
        node_id: Ref | None = None,
    ) -> Record:
        path = f"{_session(project_id, session_id)}/allocations"
        return self._create(
            path, provider_type=provider_type, native_id=native_id, state=state, node_id=node_id
        )

    def list_allocations(self, project_id: Ref, session_id: Ref) -> list[Record]:
        return [*self._transport.each(f"{_session(project_id, session_id)}/allocations")]

    def update_allocation(
        self, project_id: Ref, session_id: Ref, allocation_id: Ref, *, state: str
    ) -> Record:
        return self._transport.call(
            "PATCH", _allocation(project_id, session_id, allocation_id), body={"state": state}
        )

    def delete_allocation(self, project_id: Ref, session_id: Ref, allocation_id: Ref) -> None:
        self._transport.call("DELETE", _allocation(project_id, session_id, allocation_id))

    def create_node(self, name: str, *, project_ids: Sequence[Ref] | None = None) -> Record:
        """Its `key` is shown only this once."""
        return self._create(NODES, name=name, project_ids=project_ids)

    def delete_node(self, node_id: Ref) -> None:
        self._transport.call("DELETE", f"{NODES}/{_id(node_id, 'node_id')}")

    def create_app(self, project_id: Ref, name: str) -> Record:
        return self._create(f"{_project(project_id)}/apps", name=name)

    def update_app(self, project_id: Ref, app: str, **settings: Any) -> Record:
        """The settings are `hosts`, `lifecycle`, `logs` and `traces`."""
        return self._transport.call("PATCH", _app(project_id, app), body=settings)

    def create_instance(
        self, project_id: Ref, app: str, address: str, *, version: str | None = None
    ) -> Record:
        return self._create(f"{_app(project_id, app)}/instances", address=address, version=version)

    def list_instances(self, project_id: Ref, app: str) -> list[Record]:
        return [*self._transport.each(f"{_app(project_id, app)}/instances")]

    def delete_instance(self, project_id: Ref, app: str, instance_id: Ref) -> None:
        self._transport.call("DELETE", f"{_app(project_id, app)}/instances/{_id(instance_id, 'instance_id')}")

    def _create(self, path: str, **fields: Any) -> Record:
        return self._transport.call("POST", path, body={k: v for k, v in fields.items() if v is not None})


def _id(given: Ref, param: str) -> str:
    if not re.match(UUID_PATTERN, text := str(given).lower()):
        raise invalid(param, "a UUID")
    return text


def _whole(number: int, param: str, least: int, most: int) -> int:
    if type(number) is not int or not least <= number <= most:
        raise invalid(param, f"a whole number from {least} to {most}")
    return number


def _project(project_id: Ref) -> str:
    return f"{PROJECTS}/{_id(project_id, 'project_id')}"


def _session(project_id: Ref, session_id: Ref) -> str:
    return f"{_project(project_id)}/sessions/{_id(session_id, 'session_id')}"


def _allocation(project_id: Ref, session_id: Ref, allocation_id: Ref) -> str:
    return f"{_session(project_id, session_id)}/allocations/{_id(allocation_id, 'allocation_id')}"


def _app(project_id: Ref, app: str) -> str:
    return f"{_project(project_id)}/apps/{segment(app)}"
