"""Reads spans of OpenTelemetry's gen_ai conventions. A trace is one run."""

from django.utils import timezone

from diagnostics.models import MAX_AGENT, MAX_MODEL, MAX_PROVIDER, Status
from diagnostics.otlp import failures, sources, values
from diagnostics.otlp.events import MAX_ERROR_TEXT, Piece
from diagnostics.times import from_ns
from diagnostics.usage.reports import CallReport, ReceiptReport, Usage
from telemetry.traces.records import SPAN_STATUSES, SpanRecord

MODEL_CALLS = {"chat", "text_completion", "generate_content", "embeddings"}


def read(span: SpanRecord) -> Piece | None:
    """Raises `Invalid`, naming the attribute, for a number that cannot be."""
    attributes = span.attributes
    if not sources.has_prefix(attributes, sources.GEN_AI) or sources.is_cli_span(span):
        return None
    started_at = from_ns(span.start_ns) or timezone.now()
    ended_at = from_ns(span.end_ns) or started_at
    operation = values.text(attributes, "gen_ai.operation.name")
    failed = span.status == SPAN_STATUSES.index("error") or "error.type" in attributes
    status = Status.ERROR if failed else Status.SUCCESS
    piece = Piece(
        run_id=span.trace_id,
        started_at=started_at,
        agent_id=values.text(attributes, "gen_ai.agent.id", "gen_ai.agent.name", most=MAX_AGENT),
    )
    piece.begins_run = bool(piece.agent_id)
    if operation == "execute_tool":
        name = values.text(attributes, "gen_ai.tool.name") or values.fit(span.name.removeprefix(operation))
        piece.call = CallReport(
            id=values.text(attributes, "gen_ai.tool.call.id") or span.span_id,
            at=started_at,
            tool_name=name or "unknown",
            status=status,
            duration_ms=max(span.end_ns - span.start_ns, 0) / 10**6 if span.start_ns else None,
        )
        return piece

    provider = values.text(attributes, "gen_ai.provider.name", "gen_ai.system", most=MAX_PROVIDER).lower()
    if usage := _usage(span):
        model = values.text(attributes, "gen_ai.response.model", "gen_ai.request.model", most=MAX_MODEL)
        piece.receipt = ReceiptReport(
            id=span.span_id,
            at=ended_at,
            provider=provider or "unknown",
            model=model or "unknown",
            status=status,
            usage=usage,
        )
    if operation in MODEL_CALLS or (not operation and "gen_ai.request.model" in attributes):
        host = values.text(attributes, "server.address", most=MAX_PROVIDER)
        if provider or host:
            codes = (attributes.get(name) for name in ("error.type", "http.response.status_code"))
            answered = not failed or any(map(failures.is_http_status, codes))
            piece.observation = failures.observation(
                provider or host, host or provider, _error(span), answered=answered, at=ended_at
            )
    return piece


def _usage(span: SpanRecord) -> Usage | None:
    def names(*endings: str) -> tuple[str, ...]:
        return tuple(f"gen_ai.usage.{ending}" for ending in endings)

    return values.usage(
        span.attributes,
        input=names("input_tokens", "prompt_tokens"),
        output=names("output_tokens", "completion_tokens"),
        cache_read=names("cache_read.input_tokens", "cache_read_input_tokens"),
        cache_write=names(
            "cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens"
        ),
        cost=names("cost"),
        input_includes_cache=True,
    )


def _error(span: SpanRecord) -> str:
    parts = [span.attributes.get("error.type", ""), span.status_message]
    for event in span.events:
        parts += [event.attributes.get(f"exception.{part}", "") for part in ("type", "message")]
    return " ".join(map(str, parts))[:MAX_ERROR_TEXT]
