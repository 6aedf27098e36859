"""Which agent a record comes from. Its shape tells, since users set `service.name` as they like."""

from telemetry.traces.records import Attributes, LogRecord, SpanRecord

CLAUDE_CODE = "claude_code."
CODEX = "codex."
GEN_AI = "gen_ai."
# Claude Code names its events without a prefix. An event of such a name is taken for its own if it has
# one of these attributes.
CLAUDE_CODE_SHAPES = {
    "api_request": {"input_tokens", "output_tokens", "cost_usd"},
    "api_error": {"model", "prompt.id"},
    "api_request_body": {"body", "body_ref"},
    "api_response_body": {"body", "body_ref"},
    "assistant_response": {"response", "response_length"},
    "tool_decision": {"tool_name"},
    "tool_result": {"tool_name"},
    "user_prompt": {"prompt", "prompt_length"},
}
CODEX_SERVICES = {
    "codex_cli_rs",
    "codex_exec",
    "codex-tui",
    "codex_vscode",
    "codex-app-server",
    "codex_desktop",
}


def event_name(log: LogRecord) -> str:
    """An agent's event, with its source's prefix; empty for any other record."""
    # Codex leaves a place in its source code in OTLP's own field, so the attribute comes first.
    name = log.attributes.get("event.name") or log.event_name
    if not isinstance(name, str):
        return ""
    if name.startswith((CLAUDE_CODE, CODEX, GEN_AI)):
        return name
    if isinstance(log.body, str) and log.body.startswith(CLAUDE_CODE) and " " not in log.body:
        return log.body
    shaped = not CLAUDE_CODE_SHAPES.get(name, set()).isdisjoint(log.attributes)
    return CLAUDE_CODE + name if name and (shaped or "claude_code" in _scope(log)) else ""


def is_cli_span(span: SpanRecord) -> bool:
    """Whether Claude Code or Codex made it. Their spans repeat what their events say."""
    return (
        span.name.startswith((CLAUDE_CODE, CODEX))
        or "claude_code" in _scope(span)
        or str(span.resource.get("service.name")) in CODEX_SERVICES
        or has_prefix(span.attributes, CODEX)
    )


def has_prefix(attributes: Attributes, prefix: str | tuple[str, ...]) -> bool:
    return any(name.startswith(prefix) for name in attributes)


def _scope(record: LogRecord | SpanRecord) -> str:
    return record.scope.name if record.scope else ""
