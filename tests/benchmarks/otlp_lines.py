"""The corpus as an OpenTelemetry SDK would be given it, and the CPU time of a group of processes."""

import psutil

from tests.benchmarks import corpus

ATTRIBUTES = {
    "stream": "log.iostream",
    "method": "http.request.method",
    "path": "url.path",
    "status": "http.response.status_code",
    "bytes": "http.response.size",
    "duration_ms": "duration_ms",
    "request_id": "request.id",
}


def lines(count):
    return list(corpus.lines(count))


def body_and_attributes(line):
    body = line.get("message") or f"{line.get('method')} {line.get('path')} {line.get('status')}"
    return body, {name: line[field] for field, name in ATTRIBUTES.items() if field in line} | line.get(
        "attributes", {}
    )


def cpu_seconds(pid):
    parent = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in [parent, *parent.children(recursive=True)])
