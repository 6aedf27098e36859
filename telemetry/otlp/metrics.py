"""Metric points, to OTLP."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2

from telemetry.otlp.values import write_attributes
from telemetry.traces.records import Attributes


@dataclass(frozen=True)
class Metric:
    name: str
    # A sum only ever rises.
    kind: Literal["gauge", "sum", "histogram"]
    unit: str
    description: str
    bounds: tuple[float, ...] = ()


class Point(Struct):
    resource: Attributes
    metric: Metric
    time_ns: int
    # For a histogram, the sum.
    value: int | float
    attributes: Attributes = {}
    start_ns: int = 0
    delta: bool = False
    buckets: list[int] = []


def write_points(points: Iterable[Point]) -> ExportMetricsServiceRequest:
    request = ExportMetricsServiceRequest()
    for resource, alike in groupby(points, lambda point: point.resource):
        resource_metrics = request.resource_metrics.add()
        write_attributes(resource_metrics.resource.attributes, resource)
        metrics = resource_metrics.scope_metrics.add(scope={"name": "sandscope"}).metrics
        opened: dict[Metric, Any] = {}
        for point in alike:
            if point.metric not in opened:
                opened[point.metric] = _open(metrics, point)
            _write_point(opened[point.metric], point)
    return request


def count_points(request: ExportMetricsServiceRequest) -> int:
    return sum(
        len(getattr(metric, kind).data_points)
        for resource in request.resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
        if (kind := metric.WhichOneof("data"))
    )


def _open(metrics: Any, point: Point) -> Any:
    metric = point.metric
    data = getattr(
        metrics.add(name=metric.name, unit=metric.unit, description=metric.description), metric.kind
    )
    if metric.kind != "gauge":
        data.aggregation_temporality = (
            metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
            if point.delta
            else metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
        )
    if metric.kind == "sum":
        data.is_monotonic = True
    return data.data_points


def _write_point(data_points: Any, point: Point) -> None:
    written = data_points.add(time_unix_nano=point.time_ns, start_time_unix_nano=point.start_ns)
    write_attributes(written.attributes, point.attributes)
    if point.metric.kind == "histogram":
        written.sum, written.count = point.value, sum(point.buckets)
        written.bucket_counts.extend(point.buckets)
        written.explicit_bounds.extend(point.metric.bounds)
    elif isinstance(point.value, int):
        written.as_int = point.value
    else:
        written.as_double = point.value
