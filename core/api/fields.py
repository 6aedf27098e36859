"""Serializer parts that several routes share."""

import json
import math
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from rest_framework import serializers

MAX_METADATA_BYTES = 16 * 1024


class Strict(serializers.Serializer):
    """Refuses unknown fields: a misspelt setting must not look as if it had been applied."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := sorted(data.keys() - self.fields.keys())):
            raise serializers.ValidationError({unknown[0]: [f"Unknown field. Use {', '.join(self.fields)}."]})
        return super().to_internal_value(data)


class NullIsAbsent(serializers.Serializer):
    """For making an object. Many clients write null for an optional field that they were not given."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            data = {name: value for name, value in data.items() if value is not None}
        return super().to_internal_value(data)


class Uuid(serializers.UUIDField):
    """DRF would take the number 5 as the UUID that ends in 5."""

    def to_internal_value(self, data: Any) -> UUID:
        if not isinstance(data, str):
            self.fail("invalid")
        return super().to_internal_value(data)


class Ratio(serializers.FloatField):
    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0, max_value=1, **options)

    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool) or math.isnan(number := super().to_internal_value(data)):
            self.fail("invalid")
        return number


class Metadata(serializers.DictField):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        metadata = super().to_internal_value(data)
        text = json.dumps(metadata, ensure_ascii=False)
        if len(text.encode()) > MAX_METADATA_BYTES:
            raise serializers.ValidationError(f"It may be at most {MAX_METADATA_BYTES} bytes as JSON.")
        if r"\u0000" in text.replace("\\\\", ""):
            raise serializers.ValidationError("Null characters are not allowed.")
        return metadata


class Usd(serializers.DecimalField):
    """A decimal string, without trailing zeros."""

    def __init__(self, **options: Any) -> None:
        super().__init__(max_digits=27, decimal_places=15, normalize_output=True, **options)
