"""The environment that a watched command gets."""

from collections.abc import Mapping

from telemetry.run.access import Access

# Claude Code sends usage and tool calls as log events, and nothing at all without its own switch.
# Core stores no OTLP metrics.
TELEMETRY_DEFAULTS = {
    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
    "OTEL_LOGS_EXPORTER": "otlp",
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_METRICS_EXPORTER": "none",
}


def users_own(environment: Mapping[str, str]) -> dict[str, str]:
    """Without what an outer `sandscope run` added, whose token opens no session."""
    own, token = dict(environment), environment.get("SANDSCOPE_SESSION_TOKEN")
    if token and own.get("GLAC_API_KEY") == token:
        del own["GLAC_API_KEY"]
    if token and token in own.get("OTEL_EXPORTER_OTLP_HEADERS", ""):
        for name in ("ENDPOINT", "PROTOCOL", "HEADERS"):
            own.pop(f"OTEL_EXPORTER_OTLP_{name}", None)
        outer = f"sandscope.session={own.get('SANDSCOPE_SESSION')}"
        own["OTEL_RESOURCE_ATTRIBUTES"] = own.get("OTEL_RESOURCE_ATTRIBUTES", "").replace(outer, "")
    return own


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Drops every setting of ours but the data directory, so that a secret added later cannot be missed."""
    return {
        name: value
        for name, value in environment.items()
        if name == "SANDSCOPE_DATA_DIR" or not (name.startswith("SANDSCOPE_") or name == "GLAC_API_KEY")
    }


def for_session(environment: Mapping[str, str], session_id: str, token: Access) -> dict[str, str]:
    ours = {"SANDSCOPE_SESSION": session_id, "GLAC_URL": token.url, "GLAC_API_KEY": token.secret}
    result = without_secrets(environment) | ours | {"SANDSCOPE_SESSION_TOKEN": token.secret}
    if any(name.startswith("OTEL_EXPORTER_OTLP_") and value for name, value in environment.items()):
        return result
    attributes = [
        environment.get("OTEL_RESOURCE_ATTRIBUTES", "").strip(", "),
        f"sandscope.session={session_id}",
    ]
    return (TELEMETRY_DEFAULTS | result) | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": token.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {token.secret}",
        "OTEL_RESOURCE_ATTRIBUTES": ",".join(filter(None, attributes)),
    }
