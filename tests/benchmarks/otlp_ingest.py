"""OTLP protobuf log ingest, beside a VictoriaLogs that is already running.

uv run python -m tests.benchmarks.otlp_ingest --victoria-logs http://127.0.0.1:9428 --victoria-logs-pid PID
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import click
import httpx
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from telemetry.otlp.values import write_attributes
from tests.benchmarks import otlp_lines
from tests.support.stack import Stack

BATCH, SENDERS, APPS = 2000, 4, 8


def request(number, lines):
    message = ExportLogsServiceRequest()
    resource = message.resource_logs.add()
    write_attributes(
        resource.resource.attributes, {"service.name": f"app-{number % APPS}", "host.name": "host-1"}
    )
    records = resource.scope_logs.add().log_records
    for line in lines:
        body, attributes = otlp_lines.body_and_attributes(line)
        record = records.add(
            time_unix_nano=time.time_ns(),
            body={"string_value": body},
            severity_number=9,
            severity_text="INFO",
        )
        write_attributes(record.attributes, attributes)
    return message.SerializeToString()


def measure(name, client, path, bodies, count, pid):
    def post(body):
        response = client.post(path, content=body, headers={"Content-Type": "application/x-protobuf"})
        assert (response.status_code, response.content) == (200, b""), response.content

    for body in bodies[:APPS]:
        post(body)
    cpu, start = pid and otlp_lines.cpu_seconds(pid), time.perf_counter()
    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(post, bodies))
    rate = count / (time.perf_counter() - start)
    per_cpu = f", {count / (otlp_lines.cpu_seconds(pid) - cpu):,.0f} per CPU second" if pid else ""
    print(f"{name}: {rate:,.0f} lines/s{per_cpu}")
    return rate


@click.command(help=__doc__)
@click.option("--lines", "count", default=1_000_000, show_default=True)
@click.option("--victoria-logs")
@click.option("--victoria-logs-pid", type=int)
def main(count, victoria_logs, victoria_logs_pid):
    lines = otlp_lines.lines(count)
    bodies = [request(number, lines[at : at + BATCH]) for number, at in enumerate(range(0, count, BATCH))]
    del lines
    with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "off") as stack:
        ours = measure("Sandscope", stack.member(), "/v1/logs", bodies, count, stack.process.pid)
    if victoria_logs:
        peer = httpx.Client(base_url=victoria_logs, timeout=60)
        theirs = measure(
            "VictoriaLogs", peer, "/insert/opentelemetry/v1/logs", bodies, count, victoria_logs_pid
        )
        print(f"Ratio: {ours / theirs:.2f} (target: at least 1)")


if __name__ == "__main__":
    main()
