"""Keyset paging by creation time and id, as `{data, has_more}`."""

from functools import cache
from typing import Any

from django.db.models import Model, Q, QuerySet
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import validated
from core.lookups import by_id


class PageQuery(serializers.Serializer):
    after = serializers.CharField(required=False, help_text="The id of the last object of the page before.")
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)
    order = serializers.ChoiceField(["asc", "desc"], default="desc")


def page[M: Model](
    objects: QuerySet[M], *, after: str | None = None, limit: int, order: str
) -> tuple[list[M], bool]:
    sign, beyond = ("", "gt") if order == "asc" else ("-", "lt")
    if after is not None:
        last: Any = by_id(objects, after, param="after")
        objects = objects.filter(
            Q(**{f"created_at__{beyond}": last.created_at}) | Q(**{f"pk__{beyond}": last.pk}),
            **{f"created_at__{beyond}e": last.created_at},
        )
    found = list(objects.order_by(f"{sign}created_at", f"{sign}pk")[: limit + 1])
    return found[:limit], len(found) > limit


def paged(request: Request, objects: QuerySet[Any], serializer: type[serializers.BaseSerializer]) -> Response:
    found, has_more = page(objects, **validated(PageQuery, request.query_params))
    return Response({"data": serializer(found, many=True).data, "has_more": has_more})


@cache
def page_of(serializer: type[serializers.BaseSerializer]) -> serializers.Serializer:
    """The schema of what `paged` answers."""
    name = serializer.__name__.removesuffix("Serializer")
    return inline_serializer(
        f"{name}Page", {"data": serializer(many=True), "has_more": serializers.BooleanField()}
    )
