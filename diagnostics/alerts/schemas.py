import math
from typing import Any

from rest_framework import serializers

from core.api.fields import Strict
from core.api.paging import PageQuery
from core.applications import APP_NAME
from diagnostics.alerts.kinds import KINDS
from diagnostics.alerts.models import Alert

DAY = 86400


class RuleSerializer(Strict):
    id = serializers.UUIDField(read_only=True)
    project_id = serializers.UUIDField(read_only=True, allow_null=True, help_text="Null: all projects.")
    kind = serializers.ChoiceField(list(KINDS))
    name = serializers.CharField(max_length=200, required=False)
    enabled = serializers.BooleanField(required=False)
    threshold = serializers.FloatField(min_value=0, max_value=1e12, required=False, allow_null=True)
    hold_seconds = serializers.IntegerField(min_value=0, max_value=DAY, required=False)
    window_seconds = serializers.IntegerField(min_value=10, max_value=3600, required=False, allow_null=True)
    app = serializers.RegexField(f"^{APP_NAME}$", required=False, allow_blank=True)
    contains = serializers.CharField(max_length=1000, required=False, allow_blank=True, trim_whitespace=False)
    period = serializers.ChoiceField(["day", "month"], required=False, allow_blank=True)
    created_at = serializers.DateTimeField(read_only=True)

    def validate_threshold(self, value: Any) -> Any:
        if value is not None and math.isnan(value):
            raise serializers.ValidationError("A number is required.")
        return value


class AlertSubject(serializers.Serializer):
    type = serializers.ChoiceField(["session", "instance", "app", "node", "project"], source="subject_type")
    id = serializers.UUIDField(source="subject_id")
    name = serializers.CharField(source="subject_name")
    app = serializers.CharField(allow_blank=True, help_text="For an app or an instance.")


class AlertSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    project_id = serializers.UUIDField()
    rule_id = serializers.UUIDField(allow_null=True)
    rule_name = serializers.CharField()
    kind = serializers.ChoiceField(list(KINDS))
    state = serializers.ChoiceField(Alert.State.values)
    subject = AlertSubject(source="*")
    message = serializers.CharField()
    value = serializers.FloatField(allow_null=True)
    since = serializers.DateTimeField(source="created_at")
    fired_at = serializers.DateTimeField(allow_null=True)
    resolved_at = serializers.DateTimeField(allow_null=True)


class AlertQuery(PageQuery):
    state = serializers.ChoiceField(Alert.State.values, required=False, help_text="Default: all but pending.")
