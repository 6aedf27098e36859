"""Checks that receivers which others wrote take our export, and give it back in their own queries.

    uv run python -m tests.benchmarks.receivers --loki http://127.0.0.1:3100 --victoria-logs URL \\
        --victoria-metrics URL --victoria-traces URL

They must be running on loopback already. Any may be left out.
"""

import json
import secrets
import sys
import tempfile
import time

import click
import httpx

from tests.otlp import messages
from tests.support.needs import eventually
from tests.support.stack import Stack

TEXT = 'héllo "wörld" 你好'
REQUESTS = 3


def loki(url, app, trace_id):
    query = f'{{service_name="{app}"}}'
    streams = httpx.get(f"{url}/loki/api/v1/query_range", params={"query": query}).json()["data"]["result"]
    return has_lines(
        [stream["stream"] | {"text": value[1]} for stream in streams for value in stream["values"]], trace_id
    )


def victoria_logs(url, app, trace_id):
    found = httpx.get(f"{url}/select/logsql/query", params={"query": f'service.name:="{app}"'}).text
    lines = [
        {name.replace(".", "_"): it for name, it in json.loads(line).items()} for line in found.splitlines()
    ]
    return has_lines([line | {"text": line["_msg"]} for line in lines], trace_id)


def has_lines(lines, trace_id):
    requests = [line for line in lines if line.get("http_response_status_code") == "503"]
    traced = [line for line in requests if line.get("trace_id") == trace_id]
    return TEXT in [line["text"] for line in lines] and len(traced) == REQUESTS


def victoria_metrics(url, app, trace_id):
    found = httpx.get(f"{url}/api/v1/export", params={"match[]": f'{{service.name="{app}"}}'}).text
    series = map(json.loads, found.splitlines())
    values = {it["metric"]["__name__"]: max(it["values"]) for it in series}
    wanted = {"sandscope.app.requests": REQUESTS, "http.server.request.duration_count": REQUESTS}
    return wanted.items() <= values.items()


def victoria_traces(url, app, trace_id):
    traces = httpx.get(f"{url}/select/jaeger/api/traces/{trace_id}").json().get("data") or []
    return [(span["operationName"], span["spanID"]) for it in traces for span in it["spans"]] == [
        ("work", messages.SPAN)
    ]


# Name: its query, its signal, the path that takes it, and the protocols that it reads.
PEERS = {
    "loki": (loki, "logs", "/otlp/v1/logs", ["http/protobuf", "http/json"]),
    "victoria_logs": (victoria_logs, "logs", "/insert/opentelemetry/v1/logs", ["http/protobuf"]),
    "victoria_metrics": (victoria_metrics, "metrics", "/opentelemetry/v1/metrics", ["http/protobuf"]),
    "victoria_traces": (victoria_traces, "traces", "/insert/opentelemetry/v1/traces", ["http/protobuf"]),
}


def feed(member, destination):
    """Sends data of every signal for a new app, to which only this destination listens."""
    app, trace_id = f"check-{secrets.token_hex(4)}", secrets.token_hex(16)
    member.post("/v1/apps", json={"name": app})
    created = member.post("/v1/destinations", json=destination | {"name": app, "apps": [app]})
    if created.status_code != 201:
        sys.exit(created.text)
    request = {
        "kind": "request",
        "method": "GET",
        "path": "/",
        "status": 503,
        "duration_ms": 12,
        "trace_id": trace_id,
    }
    lines = [
        {"message": TEXT, "attributes": {"nested": {"a": [1, 2]}}},
        *[request | {"request_id": str(n)} for n in range(REQUESTS)],
    ]
    for line in lines:
        member.post(f"/v1/apps/{app}/logs", content=json.dumps(line))
    now = time.time_ns()
    span = messages.span(traceId=trace_id, startTimeUnixNano=str(now - 10**6), endTimeUnixNano=str(now))
    member.post("/v1/traces", json=messages.document("traces", [span], {"service.name": app}))
    return app, trace_id


@click.command(help=__doc__)
@click.option("--loki")
@click.option("--victoria-logs")
@click.option("--victoria-metrics")
@click.option("--victoria-traces")
def main(**urls):
    with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "off") as stack:
        member, checks, failed = stack.member(), [], False
        for name, (query, signal, path, protocols) in PEERS.items():
            for protocol in protocols if (url := urls[name]) else []:
                destination = {"signals": [signal], f"{signal}_endpoint": url + path, "protocol": protocol}
                checks.append((f"{name}, {signal}, {protocol}", query, url, *feed(member, destination)))
        for title, query, url, app, trace_id in checks:
            try:
                eventually(lambda query=query, given=(url, app, trace_id): query(*given))
                print(f"{title}: returned what was sent")
            except AssertionError:
                failed = True
                print(f"{title}: FAILED", member.get(f"/v1/destinations/{app}").json()["status"])
    sys.exit(failed)


if __name__ == "__main__":
    main()
