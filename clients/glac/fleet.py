"""What `glac top` shows."""

import time
from dataclasses import dataclass
from itertools import islice
from typing import Any

from glac.admin import AdminClient
from glac.admin.observations import ObservationRow

LIVE = ("pending", "active", "sleeping", "transitioning")


@dataclass(frozen=True)
class _Counter:
    run: tuple[str | None, int | None]
    seconds: float
    at: float


class Fleet:
    """CPU use is the growth of a counter, so it is known from the second look on."""

    def __init__(self, admin: AdminClient, *, limit: int) -> None:
        self._admin, self._limit = admin, limit
        self._counters: dict[str, _Counter] = {}
        self._projects: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def look(self) -> dict[str, Any]:
        """The nodes, and those of the newest sessions that are live, busiest first."""
        before, self._counters = self._counters, {}
        rows = islice(self._admin.iter_runtime_observations(), self._limit)
        # An observation's own time is in whole seconds, which is too coarse to divide by.
        live = [(row, time.monotonic()) for row in rows if row["observation"]["lifecycle_state"] in LIVE]
        self._learn_names([row for row, _ in live])
        sessions = [self._describe(row, at, before) for row, at in live]
        sessions.sort(key=lambda each: (each["cpu_cores"] or 0, each["memory_bytes"] or 0), reverse=True)
        return {"nodes": self._admin.list_nodes(), "sessions": sessions}

    def _learn_names(self, rows: list[ObservationRow]) -> None:
        if any(row["project_id"] not in self._projects for row in rows):
            self._projects = {project["id"]: project["name"] for project in self._admin.list_projects()}
        wanted = {row["observation"]["id"] for row in rows}
        for project in {row["project_id"] for row in rows if row["observation"]["id"] not in self._names}:
            for session in islice(self._admin.list_sessions(project), self._limit):
                self._names[session["id"]] = session["name"]
        self._names = {id: self._names.get(id, "") for id in wanted}

    def _describe(self, row: ObservationRow, at: float, before: dict[str, _Counter]) -> dict[str, Any]:
        found = row["observation"]
        id, cpu, memory, cores = found["id"], found["cpu"], found["memory"], None
        if cpu and cpu["usage_seconds_total"] is not None:
            run = (found["instance"]["allocation_id"], found["started_at"])
            now = self._counters[id] = _Counter(run, cpu["usage_seconds_total"], at)
            if (then := before.get(id)) and then.run == now.run and then.seconds <= now.seconds:
                cores = (now.seconds - then.seconds) / (now.at - then.at)
        elif cpu and cpu["utilization_ratio"] is not None and cpu["capacity_cores"]:
            cores = cpu["utilization_ratio"] * cpu["capacity_cores"]
        return {
            "session_id": id,
            "name": self._names[id],
            "project": self._projects.get(row["project_id"]),
            "provider_type": found["provider_type"],
            "status": found["reason"] or "running",
            "cpu_cores": cores,
            "capacity_cores": cpu and cpu["capacity_cores"],
            "memory_bytes": memory and memory["usage_bytes"],
            "memory_limit_bytes": memory and memory["limit_bytes"],
            "uptime_seconds": found["started_at"] and found["resolved_at"] - found["started_at"],
        }
