"""Sandscope and its peers behind one interface. A query's answer is a sorted list of (time, text)."""

import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import msgspec
import psutil
import psycopg

from core.home import Home
from logs import times
from tests.support.needs import eventually

encode_lines = msgspec.json.Encoder().encode_lines
decode_lines = msgspec.json.Decoder().decode_lines

BATCH, SENDERS = 2000, 4
VACUUM_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Question:
    """The last `tail` matches. With no app, in all of the run's."""

    app: str | None = None
    tail: int = 1000
    contains: str | None = None
    # The text is whole words, which lets VictoriaLogs use its index.
    words: bool = False
    failed: bool = False
    request_id: str | None = None
    since: int | None = None
    until: int | None = None


def nanoseconds(ts):
    return times.from_datetime(datetime.fromisoformat(ts))


class System:
    headers = {"Content-Type": "application/json"}

    def __init__(self, url, pid, run):
        self.address, self.process, self.run = urlsplit(url).netloc, psutil.Process(pid), run
        self.local = threading.local()

    def call(self, method, path, body=None, headers=None, **query):
        if time.monotonic() - getattr(self.local, "used", -60) > 20:
            self.local.connection = HTTPConnection(self.address, timeout=600)
        target = f"{path}?{urlencode({k: v for k, v in query.items() if v is not None})}"
        self.local.connection.request(method, target, body, self.headers | (headers or {}))
        response = self.local.connection.getresponse()
        answer, self.local.used = response.read(), time.monotonic()
        assert response.status < 300, (self.name, path, response.status, answer[:300])
        return answer

    def send_otlp(self, body):
        assert self.call("POST", self.otlp_path, body, {"Content-Type": "application/x-protobuf"}) == b""

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self):
        """With children that have ended."""
        return sum(sum(process.cpu_times()[:4]) for process in self.family())

    def memory_bytes(self):
        return sum(process.memory_full_info().pss for process in self.family())

    def disk_bytes(self):
        return None


class Sandscope(System):
    name, otlp_path = "Sandscope", "/v1/logs"

    def __init__(self, stack, run):
        super().__init__(stack.url, stack.process.pid, run)
        self.stack, self.member = stack, stack.member()
        self.headers = {"Authorization": f"Bearer {self.member.secret}"}
        self.home = Home(stack.folder / "data")

    def make_app(self, app):
        return self.member.post("/v1/apps", json={"name": app}).raise_for_status().json()

    def body(self, app, lines):
        return encode_lines(lines)

    def send(self, app, body):
        assert json.loads(self.call("POST", f"/v1/apps/{app}/logs", body))["dropped"] == 0

    def scalar(self, query):
        with psycopg.connect(self.home.database_url) as connection:
            return connection.execute(query).fetchone()[0]

    def settle(self):
        def compacted():
            time.sleep(0.5)
            return self.scalar("SELECT NOT EXISTS (SELECT FROM logs_batch)")

        eventually(compacted, timeout=900)
        time.sleep(1)

    def disk_bytes(self):
        """Files, and the log tables with their indexes. The write-ahead log is bounded, and left out."""
        tables = (
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^logs_' AND relkind = 'r'"
        )
        # Compacted batches leave room until vacuum has run. What remains after that is counted.
        deadline = time.monotonic() + VACUUM_SECONDS
        while (
            self.scalar("SELECT pg_total_relation_size('logs_batch')") > 2**19 and time.monotonic() < deadline
        ):
            time.sleep(1)
        files = (self.home.path / "blocks").rglob("*.parquet")
        return int(self.scalar(tables)) + sum(file.stat().st_size for file in files)

    def ask(self, question):
        return self.call(
            "GET",
            f"/v1/apps/{question.app}/logs" if question.app else "/v1/logs",
            tail=question.tail,
            contains=question.contains,
            status="5xx" if question.failed else None,
            request_id=question.request_id,
            since=question.since and times.to_text(question.since),
            until=question.until and times.to_text(question.until),
        )

    def answer(self, body):
        return sorted((nanoseconds(it["ts"]), it.get("message") or it["path"]) for it in decode_lines(body))

    def count_service(self, service):
        return self.read_out(service, time.time_ns())

    def read_out(self, app, until):
        count, cursor, limit = 0, None, 100_000
        while True:
            page = self.call(
                "GET", f"/v1/apps/{app}/logs", until=times.to_text(until), limit=limit, cursor=cursor
            )
            count += (lines := page.count(b"\n"))
            if lines < limit:
                return count
            cursor = json.loads(page[page.rindex(b"\n", 0, -1) :])["cursor"]


class VictoriaLogs(System):
    name, otlp_path = "VictoriaLogs", "/insert/opentelemetry/v1/logs"
    fields = {"_time_field": "ts", "_msg_field": "message,path", "_stream_fields": "run,app,instance"}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.disk_before = self._size()

    def body(self, app, lines):
        return encode_lines(lines)

    def send(self, app, body):
        extra = f"run={self.run}" + (f",app={app}" if app else "")
        self.call("POST", "/insert/jsonline", body, extra_fields=extra, **self.fields)

    def body_for_many(self, by_app):
        return encode_lines([line | {"app": app} for app, lines in by_app.items() for line in lines])

    def _metric(self, name):
        found = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.call("GET", "/metrics").decode(), re.MULTILINE)
        return sum(map(float, found))

    def _size(self):
        return self._metric("vl_data_size_bytes")

    def settle(self):
        self.call("POST", "/internal/force_flush")
        # Its in-memory parts reach the disk within five seconds.
        time.sleep(6)
        eventually(lambda: not self._metric("vl_active_merges"), timeout=900)

    def disk_bytes(self):
        self.call("POST", "/internal/force_merge")
        self.settle()
        return self._size() - self.disk_before

    def _query(self, question):
        parts = [f'{{run="{self.run}"' + (f',app="{question.app}"}}' if question.app else "}")]
        if question.contains:
            parts.append(("" if question.words else "~") + json.dumps(question.contains))
        if question.failed:
            parts.append("status:>=500")
        if question.request_id:
            parts.append(f'request_id:="{question.request_id}"')
        if question.until:
            parts.append(f"_time:[{times.to_text(question.since or 0)}, {times.to_text(question.until)})")
        return " ".join(parts)

    def ask(self, question):
        return self.call("GET", "/select/logsql/query", query=self._query(question), limit=question.tail)

    def answer(self, body):
        return sorted((nanoseconds(line["_time"]), line["_msg"]) for line in decode_lines(body))

    def count_service(self, service):
        query = f'{{service.name="{service}"}} | stats count() lines'
        return int(json.loads(self.call("GET", "/select/logsql/query", query=query))["lines"])

    def read_out(self, app, until):
        query = self._query(Question(app=app, until=until))
        return self.call("GET", "/select/logsql/query", query=query).count(b"\n")


class Loki(System):
    """Raise its ingestion limits and `max_entries_limit_per_query`, and turn its result caches off."""

    name, otlp_path = "Loki", "/otlp/v1/logs"
    labels = ("instance", "version", "stream", "kind")

    def body(self, app, lines):
        return self.body_for_many({app: lines})

    def body_for_many(self, by_app):
        streams = defaultdict(list)
        for app, lines in by_app.items():
            for line in lines:
                labels = (("app", app), *((name, line[name]) for name in self.labels if name in line))
                rest = {
                    k: str(v) for k, v in line.items() if k not in (*self.labels, "ts", "message", "path")
                }
                streams[labels].append(
                    [str(nanoseconds(line["ts"])), line.get("message") or line["path"], rest]
                )
        pushed = [
            {"stream": dict(labels, run=self.run), "values": values} for labels, values in streams.items()
        ]
        return msgspec.json.encode({"streams": pushed})

    def send(self, app, body):
        self.call("POST", "/loki/api/v1/push", body)

    def settle(self):
        time.sleep(2)

    def _range(self, question, direction):
        query = f'{{run="{self.run}"' + (f',app="{question.app}"' if question.app else "")
        query += ',kind="request"}' if question.failed or question.request_id else "}"
        if question.contains:
            query += f" |= {json.dumps(question.contains)}"
        if question.failed:
            query += " | status >= 500"
        if question.request_id:
            query += f' | request_id="{question.request_id}"'
        span = {
            "start": question.since or time.time_ns() - 2 * times.HOUR,
            "end": question.until or time.time_ns(),
        }
        return self.call(
            "GET", "/loki/api/v1/query_range", query=query, limit=question.tail, direction=direction, **span
        )

    def ask(self, question):
        return self._range(question, "backward")

    def answer(self, body):
        streams = msgspec.json.decode(body)["data"]["result"]
        return sorted((int(value[0]), value[1]) for stream in streams for value in stream["values"])

    def count_service(self, service):
        query = f'sum(count_over_time({{service_name="{service}"}}[2h]))'
        return int(
            json.loads(self.call("GET", "/loki/api/v1/query", query=query))["data"]["result"][0]["value"][1]
        )

    def read_out(self, app, until):
        count, since, limit = 0, None, 50_000
        while True:
            page = self.answer(
                self._range(Question(app=app, tail=limit, since=since, until=until), "forward")
            )
            count += len(page)
            if len(page) < limit:
                return count
            since = page[-1][0] + 1
