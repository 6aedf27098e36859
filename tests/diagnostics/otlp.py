"""OTLP requests in JSON, shaped as agents send them."""

import time

from tests.otlp.messages import TRACE, document, pairs


def event(name, given, body=None, ago=0):
    record = {
        "timeUnixNano": str(time.time_ns() - int(ago * 1e9)),
        "attributes": pairs({"event.name": name} | given),
    }
    if isinstance(body, dict):
        return record | {"body": {"kvlistValue": {"values": pairs(body)}}}
    return record | {"body": {"stringValue": body}} if body else record


def claude(name, ago=0, **given):
    return event(name, {"session.id": "s1", "prompt.id": "p1"} | given, f"claude_code.{name}", ago)


def codex(name, given):
    return event(f"codex.{name}", {"conversation.id": "c1", "model": "gpt-5"} | given)


def span(number, parent, given, name="span", events=None, error=None):
    """A span with a lower number began earlier. Parent 0 is none."""
    start = time.time_ns() - 10**10 + number * 10**8
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + 25 * 10**6),
        "attributes": pairs(given),
        "events": [{"name": name, "attributes": pairs(held)} for name, held in (events or {}).items()],
        "status": {"code": 2, "message": error} if error else {},
    }


def gen_ai(operation, input=None, output=0, **more):
    given = {"operation.name": operation, "provider.name": "openai", "request.model": "gpt-4o"}
    if input is not None:
        given |= {"usage.input_tokens": input, "usage.output_tokens": output}
    given |= {name.replace("__", "."): item for name, item in more.items()}
    return {f"gen_ai.{name}": item for name, item in given.items()}


def send(client, *records, session=None):
    resource = {"service.name": "agent"} | ({"sandscope.session": str(session.id)} if session else {})
    signal = "traces" if "spanId" in records[0] else "logs"
    answer = client.post(f"/v1/{signal}", document(signal, list(records), resource))
    assert answer.status_code == 200, answer.content
    return answer.json()
