"""The responses of the runtime routes, for the OpenAPI document."""

from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DateTimeField,
    FloatField,
    IntegerField,
    Serializer,
    UUIDField,
)

from core.api.nodes import NodeSerializer
from core.models import Session
from telemetry.observations import KINDS, LIFECYCLE
from telemetry.providers.interface import Reason


class RuntimeInstance(Serializer):
    kind = ChoiceField(list(KINDS.values()))
    allocation_id = UUIDField(allow_null=True)
    device_id = UUIDField(allow_null=True)
    connection_generation = IntegerField(allow_null=True)


class RuntimeCpu(Serializer):
    usage_seconds_total = FloatField(allow_null=True)
    capacity_cores = FloatField(allow_null=True)
    usage_cores = FloatField(allow_null=True)
    utilization_ratio = FloatField(allow_null=True)


class RuntimeBytes(Serializer):
    usage_bytes = IntegerField(allow_null=True)
    limit_bytes = IntegerField(allow_null=True)


class RuntimeObservation(Serializer):
    id = UUIDField()
    object = ChoiceField(["agent.runtime_observation"])
    session_id = UUIDField()
    environment_id = UUIDField(allow_null=True)
    mode = ChoiceField(Session.Mode.values)
    provider_type = CharField(allow_null=True)
    instance = RuntimeInstance()
    lifecycle_state = ChoiceField(list(dict.fromkeys(LIFECYCLE.values())), allow_null=True)
    status = ChoiceField(["observed", "unsupported", "unavailable"])
    reason = ChoiceField([reason.value for reason in Reason], allow_null=True)
    allocation_created_at = IntegerField(allow_null=True)
    resolved_at = IntegerField()
    observed_at = IntegerField(allow_null=True)
    started_at = IntegerField(allow_null=True)
    cpu = RuntimeCpu(allow_null=True)
    memory = RuntimeBytes(allow_null=True)


class ListedRuntimeObservation(RuntimeObservation):
    disk = RuntimeBytes(allow_null=True)


class RuntimeObservationRow(Serializer):
    project_id = UUIDField()
    observation = ListedRuntimeObservation()


class RuntimeObservationList(Serializer):
    object = ChoiceField(["list"])
    data = RuntimeObservationRow(many=True)  # type: ignore[assignment]
    has_more = BooleanField()
    first_id = UUIDField(allow_null=True)
    last_id = UUIDField(allow_null=True)


class HistoryRange(Serializer):
    start = IntegerField()
    end = IntegerField()


class HistoryBucket(HistoryRange):
    first_observed_at = IntegerField()
    last_observed_at = IntegerField()
    observation_count = IntegerField()
    observed_count = IntegerField()
    unavailable_count = IntegerField()


class HistoryCoverage(Serializer):
    retained_start = IntegerField()
    first_sample_at = IntegerField(allow_null=True)
    last_sample_at = IntegerField(allow_null=True)
    sample_count = IntegerField()
    expected_sample_count = IntegerField()
    buckets = HistoryBucket(many=True)


class HistoryCpu(Serializer):
    contributor_count = IntegerField()
    utilization_ratio = FloatField(allow_null=True)
    capacity_cores = FloatField(allow_null=True)


class HistoryMemory(RuntimeBytes):
    contributor_count = IntegerField()


class HistoryPoint(HistoryBucket):
    cpu = HistoryCpu(allow_null=True)
    memory = HistoryMemory(allow_null=True)


class HistoryTime(Serializer):
    seconds = IntegerField()
    nanoseconds = IntegerField()


class HistorySeries(Serializer):
    environment_id = UUIDField()
    allocation_id = UUIDField()
    started_at = HistoryTime()
    provider_type = CharField()
    points = HistoryPoint(many=True)


class HistoryTokens(HistoryRange):
    sampled_at = IntegerField()
    input_tokens = IntegerField()
    output_tokens = IntegerField()


class RuntimeHistory(Serializer):
    object = ChoiceField(["agent.runtime_history"])
    source = ChoiceField(["durable"])  # type: ignore[assignment]
    session_id = UUIDField()
    requested_range = HistoryRange()
    resolution_seconds = IntegerField()
    generated_at = IntegerField()
    coverage = HistoryCoverage()
    series = HistorySeries(many=True)
    token_usage = HistoryTokens(many=True)


class Host(Serializer):
    effective_cpu_cores = FloatField(allow_null=True)
    cpu_utilization = FloatField(allow_null=True)
    total_memory_bytes = IntegerField(allow_null=True)
    available_memory_bytes = IntegerField(allow_null=True)
    available_disk_bytes = IntegerField(allow_null=True)
    observed_at = DateTimeField(allow_null=True)


class HostPoint(Serializer):
    start = DateTimeField()
    cpu_utilization_max = FloatField(allow_null=True)
    memory_used_bytes_max = IntegerField(allow_null=True)
    available_disk_bytes_min = IntegerField(allow_null=True)


class HostHistory(Serializer):
    resolution_seconds = IntegerField()
    points = HostPoint(many=True)


class NodeDetail(NodeSerializer):
    host = Host()
    history = HostHistory()
