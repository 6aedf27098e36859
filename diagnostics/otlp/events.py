"""Reads the log events of Claude Code and Codex."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from diagnostics.models import MAX_MODEL, Status
from diagnostics.network.state import Observation
from diagnostics.otlp import failures, sources, values
from diagnostics.times import EARLIEST, LATEST, from_ns, parse_time
from diagnostics.usage.reports import MAX_DURATION_MS, CallReport, ReceiptReport, Usage
from telemetry.traces.records import LogRecord

MAX_ERROR_TEXT = 2000
# Neither names the host that it calls, so these stand for it.
ANTHROPIC = ("anthropic", "api.anthropic.com")
OPENAI = ("openai", "api.openai.com")
CODEX_NETWORK_EVENTS = {
    *("codex.api_request", "codex.sse_event"),
    *("codex.websocket_connect", "codex.websocket_event", "codex.websocket_request"),
}


@dataclass(kw_only=True)
class Piece:
    """What one record says of a run and of the network."""

    run_id: str
    started_at: datetime
    parent_id: str | None = None
    agent_id: str = ""
    receipt: ReceiptReport | None = None
    call: CallReport | None = None
    observation: Observation | None = None
    # Whether it is worth a run even with no receipt or call.
    begins_run: bool = False


def read(log: LogRecord) -> Piece | None:
    """Raises `Invalid`, naming the attribute, for a number that cannot be."""
    name = sources.event_name(log)
    if name.startswith(sources.CLAUDE_CODE):
        return _claude_code(name.removeprefix(sources.CLAUDE_CODE), log)
    return _codex(name, log) if name.startswith(sources.CODEX) else None


def _claude_code(name: str, log: LogRecord) -> Piece:
    attributes, at = log.attributes, _time(log)
    turn = values.text(attributes, "prompt.id", "session.id", most=100) or log.trace_id or _fingerprint(log)
    piece = Piece(run_id=turn, started_at=at, begins_run=name == "user_prompt")
    source = values.text(attributes, "query_source", most=99)
    if subagent := values.text(attributes, "agent_id", most=99) or (source.startswith("agent:") and source):
        piece.run_id, piece.parent_id = f"{turn}/{subagent}", turn
    if name == "api_request":
        usage = values.usage(
            attributes,
            input=("input_tokens",),
            output=("output_tokens",),
            cache_read=("cache_read_tokens",),
            cache_write=("cache_creation_tokens",),
            cost=("cost_usd",),
            input_includes_cache=False,
        )
        piece.receipt = _receipt(log, ANTHROPIC[0], usage, at)
        piece.observation = failures.observation(*ANTHROPIC, "", answered=True, at=at)
    elif name == "api_error":
        error = values.text(attributes, "error", most=MAX_ERROR_TEXT)
        answered = failures.is_http_status(attributes.get("status_code"))
        piece.observation = failures.observation(*ANTHROPIC, error, answered=answered, at=at)
    elif name == "tool_result":
        piece.call = _call(log, "tool_use_id", at)
    return piece


def _codex(name: str, log: LogRecord) -> Piece:
    attributes, at = log.attributes, _time(log)
    conversation = values.text(attributes, "conversation.id") or log.trace_id or _fingerprint(log)
    piece = Piece(run_id=conversation, started_at=at, begins_run=name == "codex.user_prompt")
    if name == "codex.tool_result":
        piece.call = _call(log, "call_id", at)
    # Each completion is reported twice, and only one of the two has counts.
    elif name == "codex.sse_event" and attributes.get("event.kind") == "response.completed":
        usage = values.usage(
            attributes,
            input=("input_token_count",),
            output=("output_token_count",),
            cache_read=("cached_token_count",),
            cache_write=("cache_write_token_count",),
            input_includes_cache=True,
        )
        piece.receipt = _receipt(log, OPENAI[0], usage, at) if usage else None
    if name in CODEX_NETWORK_EVENTS:
        error = values.text(attributes, "error.message", most=MAX_ERROR_TEXT)
        answered = bool(piece.receipt) or failures.is_http_status(attributes.get("http.response.status_code"))
        piece.observation = failures.observation(*OPENAI, error, answered=answered, at=at)
    return piece


def _receipt(log: LogRecord, provider: str, usage: Usage | None, at: datetime) -> ReceiptReport:
    return ReceiptReport(
        id=values.text(log.attributes, "request_id") or _fingerprint(log),
        at=at,
        provider=provider,
        model=values.text(log.attributes, "model", most=MAX_MODEL) or "unknown",
        usage=usage,
    )


def _call(log: LogRecord, id_name: str, at: datetime) -> CallReport:
    duration = values.amount(log.attributes, "duration_ms", most=MAX_DURATION_MS)
    failed = values.text(log.attributes, "success").lower() in ("false", "0")
    return CallReport(
        id=values.text(log.attributes, id_name) or _fingerprint(log),
        at=at,
        tool_name=values.text(log.attributes, "tool_name") or "unknown",
        status=Status.ERROR if failed else Status.SUCCESS,
        duration_ms=None if duration is None else float(duration),
    )


def _time(log: LogRecord) -> datetime:
    stamped = from_ns(log.time_ns) or parse_time(values.text(log.attributes, "event.timestamp"))
    return stamped if stamped and EARLIEST < stamped < LATEST else timezone.now()


def _fingerprint(log: LogRecord) -> str:
    """An id for an event that has none: the same whenever the event is sent again."""
    return hashlib.sha256(repr((log.time_ns, sorted(log.attributes.items()))).encode()).hexdigest()[:32]
