"""Tells from an agent's error text whether, and how, the network failed."""

import re
from datetime import datetime

from diagnostics.network.state import Observation

# The first match counts. These are the words of Node.js, Bun, Python, Go and Rust.
KINDS = [
    (kind, re.compile(pattern, re.IGNORECASE))
    for kind, pattern in (
        ("stalled", r"idle timeout|stream (?:stalled|idle)"),
        (
            "dns",
            r"ENOTFOUND|EAI_AGAIN|getaddrinfo|gaierror|\bdns\b|name ?resolution|name or service not known"
            r"|no such host|nodename nor servname|UnknownHost|failed to lookup address",
        ),
        ("tls", r"\btls|\bssl|_(?:TLS|SSL)_|certificate|CERT_|_CERT\b|UNABLE_TO_VERIFY"),
        ("refused", r"ECONNREFUSED|connection ?refused"),
        ("unreachable", r"unreach|no route to host|ENETDOWN|network is down"),
        ("tcp_reset", r"ECONNRESET|connection ?reset|EPIPE|broken ?pipe|socket hang up"),
        ("timeout", r"timeout|timed ?out|deadline exceeded"),
        (
            "stream_interrupted",
            r"stream (?:closed|disconnected)|premature close|incomplete ?(?:read|chunked)|RemoteProtocolError"
            r"|error decoding response body|closed (?:unexpectedly|by server)",
        ),
        ("", r"connect(?:ion)? ?error|unable to connect|fetch failed|error sending request|network ?error"),
    )
]
HOST = re.compile(r"(?:ENOTFOUND |EAI_AGAIN |https?://|wss?://)([\w.-]{1,253})")


def observation(provider: str, host: str, error: str, *, answered: bool, at: datetime) -> Observation | None:
    """`answered` is whether an HTTP answer came. An error that is not the network's says nothing."""
    if answered:
        return Observation(provider=provider, host=host, outcome="ok", at=at)
    kind = next((kind for kind, pattern in KINDS if pattern.search(error)), None)
    if kind is None:
        return None
    named = HOST.search(error)
    return Observation(
        provider=provider,
        host=named[1] if named else host,
        outcome="stalled" if kind == "stalled" else "failed",
        subcategory=None if kind == "stalled" else kind or None,
        at=at,
    )


def is_http_status(value: object) -> bool:
    return re.fullmatch("[1-5][0-9][0-9]", str(value)) is not None
