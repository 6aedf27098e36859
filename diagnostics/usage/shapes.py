"""How sums of usage are written in answers."""

import csv
import io
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from rest_framework import serializers

from diagnostics.usage.totals import Breakdown, Groups, Sums


class Grouping(NamedTuple):
    name: str
    keys: tuple[str, ...]

    @property
    def field(self) -> str:
        return f"by{self.name.title()}"

    def of(self, found: Breakdown) -> Groups:
        return getattr(found, f"by_{self.name}")


GROUPINGS = {
    grouping.name: grouping
    for grouping in (
        Grouping("date", ("date",)),
        Grouping("model", ("provider", "model")),
        Grouping("agent", ("agentId",)),
        Grouping("user", ("userId",)),
        Grouping("session", ("sessionId",)),
    )
}


class SummarySumsSerializer(serializers.Serializer):
    inputTokens = serializers.IntegerField(help_text="Without cache reads and writes.")
    outputTokens = serializers.IntegerField()
    cacheReadTokens = serializers.IntegerField()
    cacheWriteTokens = serializers.IntegerField()
    costUsd = serializers.FloatField(help_text="What was recorded.")
    queryCount = serializers.IntegerField(help_text="Receipts that recorded usage.")


class ExactSumsSerializer(SummarySumsSerializer):
    costUsd = serializers.FloatField(allow_null=True, help_text="What was recorded; null if nothing was.")
    estimatedCostUsd = serializers.FloatField(
        allow_null=True, help_text="An estimate from list prices, for the receipts that recorded no cost."
    )
    estimatedQueryCount = serializers.IntegerField()
    unpricedQueryCount = serializers.IntegerField(help_text="Receipts with neither a cost nor an estimate.")


def summary_sums(sums: Sums) -> dict[str, Any]:
    return {
        "inputTokens": sums.input_tokens,
        "outputTokens": sums.output_tokens,
        "cacheReadTokens": sums.cache_read_tokens,
        "cacheWriteTokens": sums.cache_write_tokens,
        "costUsd": float(sums.cost_usd) or 0,
        "queryCount": sums.queries,
    }


def exact_sums(sums: Sums, money: Callable[[Decimal], Any] = float) -> dict[str, Any]:
    return summary_sums(sums) | {
        "costUsd": None if sums.recorded is None else money(sums.recorded),
        "estimatedCostUsd": None if sums.estimated is None else money(sums.estimated),
        "estimatedQueryCount": sums.estimated_queries,
        "unpricedQueryCount": sums.unpriced_queries,
    }


def rows(
    found: Breakdown, grouping: Grouping, write: Callable[[Sums], dict[str, Any]]
) -> list[dict[str, Any]]:
    return [
        dict(zip(grouping.keys, key, strict=True)) | write(sums) for key, sums in grouping.of(found).items()
    ]


def as_csv(found: Breakdown, grouping: Grouping) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*grouping.keys, *exact_sums(Sums())])
    for key, sums in grouping.of(found).items():
        figures = exact_sums(sums, lambda amount: f"{amount.normalize():f}")
        writer.writerow([*map(_inert, key), *figures.values()])
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def group_serializers(
    prefix: str, sums: type[serializers.Serializer], groupings: Iterable[Grouping]
) -> dict[str, serializers.Field]:
    """The schema of `total`, and of what `rows` gives for each grouping."""
    fields: dict[str, serializers.Field] = {"total": sums()}
    for grouping in groupings:
        keys = {key: serializers.CharField(allow_null=key == "sessionId") for key in grouping.keys}
        fields[grouping.field] = type(f"{prefix}By{grouping.name.title()}", (sums,), keys)(many=True)
    return fields
