"""Removes prompts, completions and tool content from agents' telemetry."""

import re

from diagnostics.otlp import sources
from diagnostics.otlp.sources import CLAUDE_CODE, CODEX, GEN_AI
from telemetry.traces.records import Attributes, LogRecord, SpanRecord

# A request that holds none of these has no record that this package acts on.
MARKERS = (
    *("gen_ai", "claude_code", "codex"),
    *("api_re", "api_error", "assistant_response", "tool_decision", "tool_result", "user_prompt"),
    *("openinference", "traceloop.entity", "ai.operationId"),
)
# What marks a record of the gen_ai conventions, or of a library that is used alongside them.
LIBRARIES = (GEN_AI, "openinference.", "traceloop.entity.", "ai.operationId")
# These names are content, and so is whatever is nested under them, such as `gen_ai.prompt.0.content`.
LIBRARY_CONTENT = re.compile(
    r"""(?:
        gen_ai\.(?:
            prompt(?!\.(?:name|version)$) | completion | content | system_instructions | event\.content
            | (?:input|output|request)\.messages | response\.(?:text|tool_calls)
            | prompt_json | completion_json
            | tool\.(?:call\.)?(?:arguments|result|input|output) | tool\.definitions
            | retrieval\.(?:documents|query)
        )
        | llm\.(?:input_messages|output_messages|prompts|prompt_template|tools|request\.functions)
        | (?:input|output)\.value | retrieval\.documents | embedding\.embeddings | tool\.parameters
        | traceloop\.entity\.(?:input|output)
        | ai\.(?:prompt|values?|response\.(?:text|object|toolCalls|reasoning))
        | ai\.toolCall\.(?:args|input|result|output)
        | gcp\.vertex\.agent\.(?:llm_request|llm_response|tool_call_args|tool_response|data)
        | pydantic_ai\.all_messages | all_messages_events | final_result | tool_arguments
        | tool_response | events | message\.(?:content|tool_calls) | tool_calls
    )(?:\.|$)""",
    re.VERBOSE,
)
# Names too common to remove from anything but an agent's own event or span.
EVENT_CONTENT = {
    *("prompt", "user_prompt", "system_prompt", "user_system_prompt", "system_prompt_preview"),
    *("system_reminders", "new_context", "tools", "tool", "body", "content", "message", "rationale"),
    *("response", "response.model_output", "completion", "input", "output", "arguments", "tool_calls"),
    *("tool_input", "tool_output", "tool_parameters", "tool_result", "full_command", "bash_command"),
    *("prompt_text", "response_text", "file_path", "diff", "hook_definitions"),
}
# A tool's error is its output.
TOOL_CONTENT = EVENT_CONTENT | {"error", "error.message"}


def strip(record: LogRecord | SpanRecord) -> None:
    if isinstance(record, LogRecord):
        _strip_log(record)
    else:
        _strip_span(record)


def _strip_log(log: LogRecord) -> None:
    if name := sources.event_name(log):
        log.attributes = _without(log.attributes, _content_of(name))
        log.body = name
    elif sources.has_prefix(log.attributes, LIBRARIES):
        log.attributes = _without(log.attributes, set())
        # An app's own sentence stays. A structured body is a message of the conversation.
        log.body = log.body if isinstance(log.body, str) else None


def _strip_span(span: SpanRecord) -> None:
    from_cli = sources.is_cli_span(span)
    if from_cli or sources.has_prefix(span.attributes, LIBRARIES):
        span.attributes = _without(span.attributes, _content_of(span.name) if from_cli else set())
    if span.name.startswith(f"{CLAUDE_CODE}tool"):
        span.status_message = ""
    for event in span.events:
        name = str(event.attributes.get("event.name", event.name))
        if from_cli and name == "tool.output":
            event.attributes = {}
        elif from_cli or name.startswith((GEN_AI, CODEX)):
            event.attributes = _without(event.attributes, _content_of(name))
        elif sources.has_prefix(event.attributes, LIBRARIES):
            event.attributes = _without(event.attributes, set())


def _content_of(name: str) -> set[str]:
    return TOOL_CONTENT if "tool" in name else EVENT_CONTENT


def _without(attributes: Attributes, names: set[str]) -> Attributes:
    return {
        name: value
        for name, value in attributes.items()
        if name not in names and not LIBRARY_CONTENT.match(name)
    }
