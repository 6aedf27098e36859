from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.paging import PageQuery, page_of, paged
from core.api.views import validated
from core.errors import Forbidden
from core.lookups import by_id
from diagnostics.alerts import evaluation, rules
from diagnostics.alerts.models import Rule
from diagnostics.alerts.schemas import AlertQuery, AlertSerializer, RuleSerializer
from diagnostics.scopes import Handlers


class Alerts(Handlers):
    @extend_schema(parameters=[AlertQuery], responses=page_of(AlertSerializer))
    def get(self, request: Request, **_: str) -> Response:
        state = validated(AlertQuery, request.query_params).get("state")
        return paged(request, evaluation.alerts_for(self.scope(), state=state), AlertSerializer)


class Rules(Handlers):
    @extend_schema(parameters=[PageQuery], responses=page_of(RuleSerializer))
    def get(self, request: Request, **_: str) -> Response:
        """A project's list has the operator's rules that cover it too."""
        return paged(request, rules.rules_for(self.scope()), RuleSerializer)

    @extend_schema(request=RuleSerializer, responses={201: RuleSerializer})
    def post(self, request: Request, **_: str) -> Response:
        """Settings that are left out take the kind's defaults."""
        rule = rules.create_rule(self.scope(), validated(RuleSerializer, request.data), actor=self.actor)
        return Response(RuleSerializer(rule).data, status=201)


class OneRule(Handlers):
    @extend_schema(responses=RuleSerializer)
    def get(self, request: Request, rule_id: str, **_: str) -> Response:
        return Response(RuleSerializer(by_id(rules.rules_for(self.scope()), rule_id)).data)

    @extend_schema(request=RuleSerializer, responses=RuleSerializer)
    def patch(self, request: Request, rule_id: str, **_: str) -> Response:
        rule = self._changeable(rule_id)
        rules.update_rule(rule, validated(RuleSerializer, request.data, partial=True), actor=self.actor)
        return Response(RuleSerializer(rule).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, rule_id: str, **_: str) -> Response:
        """Its firing alerts resolve."""
        rules.remove_rule(self._changeable(rule_id), actor=self.actor)
        return Response(status=204)

    def _changeable(self, rule_id: str) -> Rule:
        rule = by_id(rules.rules_for(self.scope()), rule_id)
        if rule.project_id is None and not self.operator:
            raise Forbidden("This rule covers all projects, so only the operator can change it.")
        return rule
