"""A loopback stand-in for E2B's API. Its replies are built from the SDK's own OpenAPI types."""

import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from e2b.api.client.models import Error, ListedSandbox, SandboxesWithMetrics, SandboxMetric, SandboxState

KEY = "e2b_" + "0" * 40


class Cloud(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sandboxes, self.metrics, self.requests = {}, {}, []
        # A path or page token, and the status that it answers with.
        self.failing = {}
        self.slow, self.closing = set(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def start(self, id, state="running", **metadata):
        now = datetime.now(UTC)
        self.sandboxes[id] = ListedSandbox(
            template_id="base", sandbox_id=id, client_id="client", started_at=now, end_at=now, cpu_count=2,
            memory_mb=512, disk_size_mb=1024, state=SandboxState(state), envd_version="0.2.0",
            paused_retention_seconds=None, expires_at=None, metadata=metadata,
        )  # fmt: skip

    def measure(self, id, **changes):
        metric = SandboxMetric(
            timestamp=datetime.now(UTC), timestamp_unix=int(time.time()), cpu_count=2, cpu_used_pct=25.0,
            mem_used=1000, mem_total=4000, mem_cache=500, disk_used=70, disk_total=100,
        )  # fmt: skip
        self.metrics[id] = metric.to_dict() | changes


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        cloud, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        cloud.requests.append(url.path)
        status = cloud.failing.get(url.path) or cloud.failing.get(query.get("nextToken"))
        if status := 401 if self.headers["X-API-Key"] != KEY else status:
            return self.answer(status, Error(code=status, message="private words").to_dict())
        if url.path == "/v2/sandboxes":
            states = query["state"].split(",")
            listed = [each.to_dict() for each in reversed(cloud.sandboxes.values()) if each.state in states]
            start = int(query.get("nextToken", 0))
            end = start + min(int(query["limit"]), 100)
            return self.answer(200, listed[start:end], str(end) if end < len(listed) else None)
        ids = query["sandbox_ids"].split(",")
        if url.path != "/sandboxes/metrics" or len(ids) > 100:
            return self.answer(400, Error(code=400, message="Not a request of this API.").to_dict())
        if cloud.slow.intersection(ids):
            return cloud.closing.wait()
        found = {id: cloud.metrics[id] for id in ids if id in cloud.metrics}
        return self.answer(200, SandboxesWithMetrics(found).to_dict())

    def answer(self, status, body, token=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if token:
            self.send_header("X-Next-Token", token)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format, *arguments):
        if self.command != "GET":
            self.server.requests.append(self.requestline)
