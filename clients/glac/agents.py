"""Agents' runs, tool calls, usage and upstream network."""

import re
from datetime import date, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec

from glac import shapes
from glac.errors import invalid
from glac.transport import Query, Transport, segment

MAX_SAFE_INTEGER = 2**53 - 1


class Diagnostics:
    """Reads are checked before they are sent, because the server ignores a bad time or zone."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def handshake(self) -> shapes.Handshake:
        return self._read("/api/client-handshake", shapes.Handshake)

    def network(self) -> shapes.NetworkHealth:
        return self._read("/api/network/health", shapes.NetworkHealth)

    def recent_calls(self, *, limit: int = 30) -> shapes.RecentCalls:
        if type(limit) is not int or not 1 <= limit <= MAX_SAFE_INTEGER:
            raise invalid("limit", "a positive whole number")
        return self._read("/api/runs/recent-calls", shapes.RecentCalls, {"limit": limit})

    def usage_summary(
        self, *, since: str | datetime | None = None, agent_id: str | None = None, timezone: str | None = None
    ) -> shapes.UsageSummary:
        """The key's user's usage, in UTC days. `usage` has true local days."""
        query = {
            "since": checked_time(since) if isinstance(since, str) else since,
            "agentId": agent_id,
            "timezone": None if timezone is None else checked_zone(timezone),
        }
        return self._read("/api/runs/usage/summary", shapes.UsageSummary, query)

    def usage(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        timezone: str | None = None,
        agent_id: str | None = None,
        provider: str | None = None,
        model: str | None = None,
        user_id: str | None = None,
        session_id: str | None = None,
    ) -> shapes.ExactUsage:
        """Tokens and cost by local day, model, agent, user and session."""
        query = {"since": since, "until": until, "timezone": timezone, "provider": provider, "model": model}
        query |= {"agentId": agent_id, "userId": user_id, "sessionId": session_id}
        return self._read("/v1/usage", shapes.ExactUsage, query)

    def input_config(self, agent_id: str) -> shapes.InputConfig:
        config = self._read(f"/api/agents/{segment(agent_id)}/input-config", shapes.InputConfig)
        if config["agentId"] != agent_id or not re.fullmatch("[0-9a-f]{64}", config["configRevision"]):
            raise self._transport.stranger("this is not that agent's config")
        return config

    def set_input_config(self, agent_id: str, *, manual: bool) -> shapes.InputConfig:
        return self._transport.call(
            "PUT", f"/api/agents/{segment(agent_id)}/input-config", body={"manual": manual}
        )

    def report_run(self, run: shapes.Run) -> None:
        """Receipts and tool calls are merged by id, so a run can be reported again as it grows."""
        self._transport.call("POST", "/api/runs", body=run)

    def report_network(
        self,
        *,
        provider: str,
        host: str,
        outcome: Literal["ok", "failed", "stalled"],
        subcategory: shapes.Subcategory | None = None,
    ) -> None:
        """Any HTTP answer is `ok`, whatever its status."""
        observation = {"provider": provider, "host": host, "outcome": outcome, "subcategory": subcategory}
        self._transport.call("POST", "/api/network/observations", body=observation)

    def _read(self, path: str, shape: type, query: Query | None = None) -> Any:
        answer = self._transport.call("GET", path, query)
        try:
            msgspec.convert(answer, shape)
        except msgspec.ValidationError as error:
            raise self._transport.stranger(str(error)) from None
        return answer


def checked_time(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise invalid("since", "an ISO time with a zone, such as 2026-10-01T00:00:00Z")
    return moment.isoformat()


def checked_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except LookupError, ValueError, OSError:
        raise invalid("timezone", "an IANA time zone, such as UTC or Asia/Shanghai") from None
