"""What the report routes take and give."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any

from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DateField,
    DateTimeField,
    FloatField,
    IntegerField,
    ListField,
    Serializer,
    UUIDField,
)

from core.api.fields import Strict, Usd
from diagnostics.reports.endings import Cause
from diagnostics.times import EARLIEST, LATEST, from_ns
lazy from logs.filters import parse_time

MAX_RATE_USD = Decimal(10**6)
CAUSES = [cause.value for cause in Cause]


class Moment(CharField):
    """An RFC 3339 time, a UTC date, or an age such as `2h`."""

    def to_internal_value(self, data: Any) -> Any:
        nanoseconds = parse_time(super().to_internal_value(data), self.field_name or "")
        return from_ns(min(nanoseconds, int(LATEST.timestamp() - 1) * 10**9)) or EARLIEST


class Money(Usd):
    """To a billionth of a dollar, which hides the rounding of the sums behind it."""

    def __init__(self) -> None:
        super().__init__(allow_null=True)

    def to_representation(self, value: Any) -> Any:
        return f"{Decimal(f'{value:.9f}').normalize():f}"


class TimelineQuery(Strict):
    since = Moment(required=False, help_text="A time, a date or an age. Default: its start.")
    until = Moment(required=False, help_text="At most 7 days later. Default: its end, or now.")
    max_points = IntegerField(min_value=2, max_value=1000, default=300)


class CostQuery(Strict):
    since = Moment(required=False, help_text="The first UTC day. Default: 29 days before the last.")
    until = Moment(required=False, help_text="The last UTC day, which is included. Default: today.")
    limit = IntegerField(min_value=1, max_value=1000, default=100)

    def validate(self, given: dict[str, Any]) -> dict[str, Any]:
        def day(moment: datetime | None) -> date | None:
            return moment.date() if moment else None

        return {"first": day(given.get("since")), "last": day(given.get("until")), "limit": given["limit"]}


class WasteQuery(Strict):
    min_idle_seconds = IntegerField(
        min_value=0, max_value=10**8, required=False, help_text="Default: ten sample intervals."
    )
    limit = IntegerField(min_value=1, max_value=1000, default=100)


class PriceSerializer(Strict):
    provider_type = CharField(read_only=True)
    usd_per_hour = Usd(min_value=Decimal(0), max_value=MAX_RATE_USD, required=False)
    usd_per_core_hour = Usd(min_value=Decimal(0), max_value=MAX_RATE_USD, required=False)
    usd_per_gib_hour = Usd(min_value=Decimal(0), max_value=MAX_RATE_USD, required=False)


class SessionEnd(Serializer):
    cause = ChoiceField(CAUSES)
    exit_code = IntegerField(allow_null=True)
    at = DateTimeField()


class SessionToolCall(Serializer):
    id = CharField()
    at = DateTimeField()
    tool_name = CharField()
    status = CharField()
    duration_ms = FloatField(allow_null=True)
    run_id = CharField()
    agent_id = CharField()


class Throttling(Serializer):
    ratio = FloatField(help_text="The share of scheduler periods in which it hit its CPU limit.")
    seconds = FloatField(allow_null=True)


class EndReport(Serializer):
    session_id = UUIDField()
    name = CharField()
    allocation_id = UUIDField(allow_null=True)
    provider_type = CharField(allow_null=True)
    started_at = DateTimeField(allow_null=True)
    end = SessionEnd(allow_null=True)
    evidence = ListField(child=CharField(), help_text="How the cause is known.")
    previous_end = SessionEnd(allow_null=True)
    restart_count = IntegerField(allow_null=True)
    peak_memory_bytes = IntegerField(allow_null=True)
    peak_memory_inferred = BooleanField(help_text="It died before a reading, so the peak given is its limit.")
    memory_limit_bytes = IntegerField(allow_null=True)
    peak_memory_ratio = FloatField(allow_null=True)
    children_oom_killed = IntegerField(allow_null=True)
    cpu_throttling = Throttling(allow_null=True)
    last_tool_call = SessionToolCall(allow_null=True)
    last_lines_url = CharField()


class TimelinePoint(Serializer):
    at = DateTimeField()
    cpu_cores = FloatField(allow_null=True)
    peak_cpu_cores = FloatField(allow_null=True)
    cpu_ratio = FloatField(allow_null=True)
    capacity_cores = FloatField(allow_null=True)
    memory_bytes = IntegerField(allow_null=True)
    peak_memory_bytes = IntegerField(allow_null=True)
    memory_limit_bytes = IntegerField(allow_null=True)
    input_tokens = IntegerField(allow_null=True)
    output_tokens = IntegerField(allow_null=True)


class TimelineEvent(Serializer):
    at = DateTimeField()
    event = CharField(help_text="`started`, `out_of_memory`, `ended`, or an allocation's new state.")
    cause = ChoiceField(CAUSES, allow_null=True)
    exit_code = IntegerField(allow_null=True)


class TimelineOutputBucket(Serializer):
    start = DateTimeField()
    lines = IntegerField()
    errors = IntegerField(help_text="Lines on stderr.")  # type: ignore[assignment]


class TimelineOutput(Serializer):
    bucket_seconds = IntegerField(allow_null=True)
    buckets = TimelineOutputBucket(many=True)
    url = CharField()


class Timeline(Serializer):
    session_id = UUIDField()
    since = DateTimeField()
    until = DateTimeField()
    resolution_seconds = IntegerField()
    points = TimelinePoint(many=True)
    tool_calls = SessionToolCall(many=True)
    lifecycle = TimelineEvent(many=True)
    truncated = BooleanField(help_text="Only the newest 1,000 tool calls or lifecycle events are given.")
    output = TimelineOutput()


class CostSerializer(Serializer):
    total_usd = Money()
    compute_usd = Money()
    idle_usd = Money()
    token_usd = Money()
    estimated_token_usd = Money()
    compute_hours = FloatField()
    core_hours = FloatField()
    gib_hours = FloatField()
    idle_hours = FloatField()
    unknown_hours = FloatField()
    unpriced_hours = FloatField()
    tokens = IntegerField()
    unpriced_queries = IntegerField()


class ProjectCost(Serializer):
    project_id = UUIDField()
    name = CharField()
    cost = CostSerializer()


class SessionCost(Serializer):
    session_id = UUIDField()
    project_id = UUIDField(allow_null=True)
    name = CharField(allow_null=True, help_text="Null once the session is deleted.")
    cost = CostSerializer()


class CostReport(Serializer):
    since = DateField()
    until = DateField()
    total = CostSerializer()
    projects = ProjectCost(many=True)
    sessions = SessionCost(many=True)
    session_count = IntegerField()


class WastefulSession(Serializer):
    session_id = UUIDField()
    project_id = UUIDField()
    name = CharField()
    provider_type = CharField()
    usd_per_hour = Money()


class IdleSession(WastefulSession):
    idle_since = DateTimeField()
    idle_seconds = FloatField()
    usd_so_far = Money()


class OversizedSession(WastefulSession):
    memory_limit_bytes = IntegerField(allow_null=True)
    peak_memory_bytes = IntegerField(allow_null=True)
    suggested_memory_bytes = IntegerField(allow_null=True)
    capacity_cores = FloatField(allow_null=True)
    peak_cpu_cores = FloatField(allow_null=True)
    suggested_cores = FloatField(allow_null=True)


class IdleList(Serializer):
    count = IntegerField()
    usd_per_hour = Money()
    data = IdleSession(many=True)  # type: ignore[assignment]


class OversizedList(IdleList):
    data = OversizedSession(many=True)  # type: ignore[assignment]


class WasteReport(Serializer):
    min_idle_seconds = IntegerField()
    idle = IdleList()
    oversized = OversizedList()
