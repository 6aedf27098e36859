"""The headers that end at a hop, and those by which an edge and a machine talk."""

from httpunk import HeaderMap

# Edge to machine: `<token> <flags>`.
TRACE = "x-sandbox-trace"
# The `traceparent` is the edge's own, and its decision stands.
TRACED = b"t"
# No other machine is left to try, so this one answers even if only with an error.
LAST = b"l"
# Not a request for the app, but the question whether the machine would take one.
ASK = b"a"
# Edge to machine: `<token>`, with a `Handoff` as the body.
SPANS = "x-sandbox-spans"
# Machine to edge: why it did not take the request, which no instance has seen.
SAID = "x-sandbox-said"
# The host of what an edge asks on its own behalf. It is no app's, so a wrong token gets it nowhere.
NO_HOST = "sandscope.invalid"

REQUEST_ID = "x-request-id"

_NOT_PASSED_ON = frozenset(
    ["connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"]
) | {"expect", "http2-settings", TRACE, SPANS, SAID}
# A sender cannot have these removed by naming them in `Connection`.
_ESSENTIAL = ("host", "content-length")


def end_hop(headers: HeaderMap) -> None:
    """Removes what is meant for this connection only."""
    for name in _NOT_PASSED_ON.intersection(headers.keys()):
        if name == "connection":
            for value in headers.get_all(name):
                if value != b"keep-alive":
                    _remove(headers, {word.strip() for word in value.decode("latin-1").lower().split(",")})
        elif name == "transfer-encoding" and "content-length" in headers:
            del headers["content-length"]
        del headers[name]


def _remove(headers: HeaderMap, names: set[str]) -> None:
    for name in names.intersection(headers.keys()).difference(_NOT_PASSED_ON, _ESSENTIAL):
        del headers[name]


def ask_for_websocket(headers: HeaderMap) -> None:
    headers["connection"], headers["upgrade"] = "upgrade", "websocket"
