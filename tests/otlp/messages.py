"""OTLP requests, written as the specification's JSON and turned into protobuf by protobuf's own code."""

import base64
import gzip
import json
import re

from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

PROTOBUF, JSON = "application/x-protobuf", "application/json"
TRACE, SPAN = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"
MESSAGES = {
    "logs": (logs.ExportLogsServiceRequest, logs.ExportLogsServiceResponse),
    "traces": (traces.ExportTraceServiceRequest, traces.ExportTraceServiceResponse),
    "metrics": (metrics.ExportMetricsServiceRequest, metrics.ExportMetricsServiceResponse),
}


def pairs(attributes):
    fields = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return [{"key": key, "value": {fields[type(value)]: value}} for key, value in attributes.items()]


def record(text, **fields):
    return {"body": {"stringValue": text}, **fields}


def span(**fields):
    times = {"startTimeUnixNano": "1700000000000000000", "endTimeUnixNano": "1700000001000000000"}
    return {"traceId": TRACE, "spanId": SPAN, "name": "work", **times, **fields}


def document(signal, records, resource=None):
    word, inner = {
        "logs": ("Logs", "logRecords"),
        "traces": ("Spans", "spans"),
        "metrics": ("Metrics", "metrics"),
    }[signal]
    attributes = pairs({"service.name": "api"} | (resource or {}))
    return {f"resource{word}": [{"resource": {"attributes": attributes}, f"scope{word}": [{inner: records}]}]}


def as_protobuf(signal, text):
    def rebase(found):
        return f'{found[1]}"{base64.urlsafe_b64encode(bytes.fromhex(found[2])).decode()}"'

    text = re.sub(r'("(?:traceId|spanId|parentSpanId)": ?)"(\w*)"', rebase, text)
    return json_format.Parse(text, MESSAGES[signal][0]())


def send(client, signal, body, media=PROTOBUF, zipped=False):
    """The response has `said`: the message in its body."""
    if isinstance(body, dict):
        text = json.dumps(body)
        body = text.encode() if media == JSON else as_protobuf(signal, text).SerializeToString()
    headers = {"Content-Encoding": "gzip"} if zipped else {}
    response = client.post(
        f"/v1/{signal}", gzip.compress(body) if zipped else body, content_type=media, headers=headers
    )
    kind = MESSAGES[signal][1] if response.status_code == 200 else Status
    is_json = response["Content-Type"] == JSON
    response.said = (
        json_format.Parse(response.content, kind()) if is_json else kind.FromString(response.content)
    )
    return response
