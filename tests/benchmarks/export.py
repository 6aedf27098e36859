"""How soon a line reaches a receiver, and how fast one worker exports beside the OpenTelemetry Python SDK.

uv run python -m tests.benchmarks.export
"""

import random
import statistics
import tempfile
import time

import click
import msgspec
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

from tests.benchmarks import otlp_lines
from tests.support.needs import eventually
from tests.support.receiver import Receiver
from tests.support.stack import Stack

BATCH = 2000


class Counting(Receiver):
    def __init__(self):
        super().__init__()
        self.count, self.last_at, self.answer = 0, 0, self.take

    def take(self, call):
        resources = ExportLogsServiceRequest.FromString(call.body).resource_logs
        self.count += sum(len(scope.log_records) for resource in resources for scope in resource.scope_logs)
        self.last_at, call.raw = time.perf_counter(), b""
        return 200

    def seconds_until(self, count, start):
        eventually(lambda: self.count >= count, timeout=110)
        return self.last_at - start


def latency(member, receiver):
    waits = []
    for _ in range(15):
        time.sleep(random.uniform(0, 1.5))
        receiver.count, start = 0, time.perf_counter()
        member.post("/v1/apps/api/logs", content='{"message": "now"}')
        waits.append(receiver.seconds_until(1, start))
    first, median, worst = waits[0], statistics.median(waits), max(waits[1:])
    print(
        f"Write to receiver: first {first:.2f} s, median {median:.2f} s, worst later {worst:.2f} s "
        "(target: 2 s)"
    )


def worker_rate(stack, member, receiver, lines):
    """The receiver asks for a long wait while the lines are written, and a test of the connection ends it."""
    receiver.answer = lambda call: (429, {"Retry-After": "120"}, b"")
    for at in range(0, len(lines), BATCH):
        member.post("/v1/apps/api/logs", content=msgspec.json.Encoder().encode_lines(lines[at : at + BATCH]))
    eventually(lambda: member.get("/v1/destinations/sink").json()["status"]["last_error"])
    # Compaction of what was just written is a cost of ingest.
    eventually(lambda: stack.child("worker").cpu_percent(2) < 3)
    receiver.count, receiver.answer = 0, receiver.take
    worker = stack.child("worker").pid
    cpu, start = otlp_lines.cpu_seconds(worker), time.perf_counter()
    member.post("/v1/destinations/sink/test")
    seconds = receiver.seconds_until(len(lines) + 1, start)
    return report("Sandscope", len(lines), seconds, otlp_lines.cpu_seconds(worker) - cpu)


def sdk_rate(receiver, lines):
    """Its queue holds every line, so that it drops none. The rest is its defaults, with gzip as ours."""
    provider, given = LoggerProvider(), list(map(otlp_lines.body_and_attributes, lines))
    exporter = OTLPLogExporter(f"{receiver.url}/v1/logs", compression=Compression.Gzip)
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter, max_queue_size=max(len(lines), 2048)))
    logger = provider.get_logger("benchmark")
    receiver.count, cpu, start = 0, time.process_time(), time.perf_counter()
    for body, attributes in given:
        logger.emit(timestamp=time.time_ns(), body=body, attributes=attributes)
    provider.force_flush()
    return report(
        "OpenTelemetry SDK", len(lines), receiver.seconds_until(len(lines), start), time.process_time() - cpu
    )


def report(name, count, seconds, cpu):
    print(f"{name}: {count / seconds:,.0f} lines/s, {count / cpu:,.0f} per CPU second")
    return count / seconds


@click.command(help=__doc__)
@click.option("--lines", "count", default=300_000, show_default=True)
def main(count):
    lines = otlp_lines.lines(count)
    with Counting() as receiver:
        with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "off") as stack:
            member = stack.member()
            member.post("/v1/apps", json={"name": "api"})
            member.post(
                "/v1/destinations", json={"name": "sink", "endpoint": receiver.url, "signals": ["logs"]}
            )
            latency(member, receiver)
            ours = worker_rate(stack, member, receiver, lines)
        print(f"Ratio: {ours / sdk_rate(receiver, lines):.1f} (target: at least 5)")


if __name__ == "__main__":
    main()
