"""Why a session ended, its timeline, cost, waste and alerts."""

from typing import Any, Literal

from glac.transport import Time, Transport, segment

Report = dict[str, Any]


class Reports:
    def __init__(self, transport: Transport, root: str, sessions: str) -> None:
        self._transport, self._root, self._sessions = transport, root, sessions

    def end(self, session_id: str) -> Report:
        """The cause of its end, with the evidence. `end` is None while it lives."""
        return self._of(session_id, "report")

    def timeline(
        self,
        session_id: str,
        *,
        since: Time | None = None,
        until: Time | None = None,
        max_points: int | None = None,
    ) -> Report:
        return self._of(session_id, "timeline", since=since, until=until, max_points=max_points)

    def session_cost(self, session_id: str) -> Report:
        return self._of(session_id, "cost")

    def cost(
        self, *, since: Time | None = None, until: Time | None = None, limit: int | None = None
    ) -> Report:
        """Over whole UTC days, with the costliest sessions. Money is a decimal string."""
        return self._get("cost", since=since, until=until, limit=limit)

    def waste(self, *, min_idle_seconds: int | None = None, limit: int | None = None) -> Report:
        """What is idle now, and what is sized far above its peak."""
        return self._get("waste", min_idle_seconds=min_idle_seconds, limit=limit)

    def alerts(
        self, *, state: Literal["pending", "firing", "resolved"] | None = None, limit: int | None = None
    ) -> list[Report]:
        """Newest first."""
        return self._get("alerts", state=state, limit=limit)["data"]

    def alert_rules(self) -> list[Report]:
        return [*self._transport.each(f"{self._root}/alert-rules")]

    def _get(self, route: str, **query: Any) -> Any:
        return self._transport.call("GET", f"{self._root}/{route}", query)

    def _of(self, session_id: str, route: str, **query: Any) -> Report:
        return self._transport.call("GET", f"{self._sessions}/{segment(session_id)}/{route}", query)
