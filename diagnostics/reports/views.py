import re
from typing import Any

from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import CoreView, validated
from core.errors import Invalid, Unavailable
from core.lookups import get_session
from diagnostics.reports import cost, prices, report, schemas, timeline, waste
from diagnostics.reports.models import Price
from diagnostics.scopes import Handlers
from telemetry.samples import UnreadableBlock


class Report(Handlers):
    @extend_schema(responses=schemas.EndReport)
    def get(self, request: Request, session_id: str, **_: str) -> Response:
        """Why the session ended, with the evidence. `end` is null while it lives."""
        found = report.session_report(get_session(self.scope(), session_id), operator=self.operator)
        return Response(schemas.EndReport(found).data)


class Timeline(Handlers):
    @extend_schema(parameters=[schemas.TimelineQuery], responses=schemas.Timeline)
    def get(self, request: Request, session_id: str, **_: str) -> Response:
        """CPU, memory, tokens, tool calls, lifecycle and counts of output over one range."""
        session = get_session(self.scope(), session_id)
        query = validated(schemas.TimelineQuery, request.query_params)
        try:
            found = timeline.session_timeline(session, **query, operator=self.operator)
        except UnreadableBlock as error:
            raise Unavailable(str(error)) from None
        return Response(schemas.Timeline(found).data)


class SessionCost(Handlers):
    @extend_schema(responses=schemas.CostSerializer)
    def get(self, request: Request, session_id: str, **_: str) -> Response:
        """What the session has cost over its whole life."""
        return Response(schemas.CostSerializer(cost.session_cost(get_session(self.scope(), session_id))).data)


class Cost(Handlers):
    @extend_schema(parameters=[schemas.CostQuery], responses=schemas.CostReport)
    def get(self, request: Request, **_: str) -> Response:
        """Compute and token cost over whole UTC days, with the costliest sessions."""
        found = cost.cost_report(self.scope(), **validated(schemas.CostQuery, request.query_params))
        return Response(schemas.CostReport(found).data)


class Waste(Handlers):
    @extend_schema(parameters=[schemas.WasteQuery], responses=schemas.WasteReport)
    def get(self, request: Request, **_: str) -> Response:
        """Sessions that are idle now, and those sized far above their peak."""
        found = waste.waste_report(self.scope(), **validated(schemas.WasteQuery, request.query_params))
        return Response(schemas.WasteReport(found).data)


class PricesView(CoreView):
    @extend_schema(responses=inline_serializer("PriceList", {"data": schemas.PriceSerializer(many=True)}))
    def get(self, request: Request) -> Response:
        listed: Any = Price.objects.order_by("provider_type")
        return Response({"data": schemas.PriceSerializer(listed, many=True).data})


class PriceView(CoreView):
    @extend_schema(request=schemas.PriceSerializer, responses=schemas.PriceSerializer)
    def put(self, request: Request, provider_type: str) -> Response:
        """Sets the price of a provider type, or with `default`, of all that have none of their own."""
        rates = validated(schemas.PriceSerializer, request.data)
        price = prices.set_price(_provider_type(provider_type), actor=self.actor, **rates)
        return Response(schemas.PriceSerializer(price).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, provider_type: str) -> Response:
        prices.remove_price(_provider_type(provider_type), actor=self.actor)
        return Response(status=204)


def _provider_type(text: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_]{0,31}", text.lower()):
        raise Invalid("Name a provider type, such as docker or e2b, or `default`.", param="provider_type")
    return text.lower()
