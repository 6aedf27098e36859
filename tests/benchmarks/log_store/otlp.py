"""The corpus as OTLP protobuf requests."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from telemetry.otlp.values import write_attributes
from tests.benchmarks import corpus, otlp_lines
from tests.benchmarks.log_store.systems import BATCH, SENDERS, nanoseconds


def requests(services, count, seed):
    """Takes the services in turn. The first round makes their streams, and comes on top of `count`."""
    batches = count // BATCH + len(services)
    lines = corpus.lines(batches * BATCH, seed, seconds=600)
    turns = itertools.islice(itertools.cycle(services), batches)
    return [_request(service, itertools.islice(lines, BATCH)) for service in turns]


def _request(service, lines):
    message = ExportLogsServiceRequest()
    resource = message.resource_logs.add()
    write_attributes(resource.resource.attributes, {"service.name": service, "host.name": "host-1"})
    records = resource.scope_logs.add().log_records
    for line in lines:
        body, attributes = otlp_lines.body_and_attributes(line)
        record = records.add(
            time_unix_nano=nanoseconds(line["ts"]),
            body={"string_value": body},
            severity_number=9,
            severity_text="INFO",
        )
        write_attributes(record.attributes, attributes)
    return message.SerializeToString()


def send(system, services, bodies):
    """Returns lines a second."""
    for body in bodies[: len(services)]:
        system.send_otlp(body)
    timed, start = bodies[len(services) :], time.perf_counter()
    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(system.send_otlp, timed))
    rate = len(timed) * BATCH / (time.perf_counter() - start)
    system.settle()
    assert system.count_service(services[0]) == len(bodies[:: len(services)]) * BATCH, system.name
    return rate
