"""Accounts, plans and statements."""

from datetime import date
from decimal import Decimal
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core import accounts, billing
from core.api.fields import Strict, Usd
from core.api.paging import PageQuery, page_of, paged
from core.api.views import CoreView, ProjectView, validated
from core.errors import Invalid, NotFound
from core.lookups import by_id
from core.models import Account, Charge, Plan

MAX_CREDIT_USD = Decimal(10**6)


class PlanSerializer(serializers.ModelSerializer):
    class Meta:
        model = Plan
        fields = "__all__"
        read_only_fields = ["name"]


class AccountSerializer(Strict):
    id = serializers.UUIDField(read_only=True)
    name = serializers.CharField(max_length=200)
    plan = serializers.SlugRelatedField(slug_field="name", queryset=Plan.objects.all(), required=False)
    balance_usd = Usd(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)


class CreditSerializer(Strict):
    amount_usd = Usd(min_value=Decimal("0.000000001"), max_value=MAX_CREDIT_USD)


class LogLimitsSerializer(serializers.Serializer):
    max_line_bytes = serializers.IntegerField()
    lines_per_second = serializers.IntegerField(allow_null=True)
    deleted_instance_bytes = serializers.IntegerField(allow_null=True)
    max_followers = serializers.IntegerField()
    retention_days = serializers.IntegerField(source="log_retention_days")
    daily_bytes = serializers.IntegerField(source="log_daily_bytes", allow_null=True)
    included_gb_months = Usd(source="log_included_gb_months", allow_null=True)
    usd_per_gb_month = Usd(source="log_usd_per_gb_month", allow_null=True)


class EgressLimitsSerializer(serializers.Serializer):
    included_gb = Usd(source="egress_included_gb", allow_null=True)
    usd_per_gb = Usd(source="egress_usd_per_gb", allow_null=True)


class OwnAccountSerializer(AccountSerializer):
    logs = LogLimitsSerializer(source="plan")
    egress = EgressLimitsSerializer(source="plan")
    max_destinations = serializers.IntegerField(source="plan.max_destinations")


class StatementQuery(serializers.Serializer):
    month = serializers.RegexField(
        r"^[1-9][0-9]{3}-(0[1-9]|1[0-2])$",
        required=False,
        help_text="A UTC month, as YYYY-MM. The default is this one.",
        error_messages={"invalid": "Write it as YYYY-MM."},
    )


class ChargeSerializer(serializers.Serializer):
    day = serializers.DateField()
    item = serializers.ChoiceField(Charge.Item.values)
    quantity = Usd(help_text="GB·months of logs, or GB of egress.")
    charged_usd = Usd()
    written_off_usd = Usd()


class StatementSerializer(serializers.Serializer):
    account_id = serializers.UUIDField()
    month = serializers.CharField()
    balance_usd = Usd()
    charged_usd = Usd()
    written_off_usd = Usd()
    charges = ChargeSerializer(many=True)


def statement(request: Request, account: Account) -> Response:
    month = validated(StatementQuery, request.query_params).get("month", f"{timezone.now():%Y-%m}")
    charges = billing.charges_in_month(account, date.fromisoformat(f"{month}-01")).order_by("day", "item")
    totals: dict[str, Any] = {
        field: sum((getattr(charge, field) for charge in charges), Decimal(0))
        for field in ("charged_usd", "written_off_usd")
    }
    about = {"account_id": account.id, "month": month, "balance_usd": account.balance_usd}
    return Response(StatementSerializer({**about, **totals, "charges": charges}).data)


def get_account(id: str) -> Account:
    return by_id(Account.objects.all(), id)


class AccountsView(CoreView):
    @extend_schema(parameters=[PageQuery], responses=page_of(AccountSerializer))
    def get(self, request: Request) -> Response:
        return paged(request, Account.objects.select_related("plan"), AccountSerializer)

    @extend_schema(request=AccountSerializer, responses={201: AccountSerializer})
    def post(self, request: Request) -> Response:
        account = accounts.create_account(**validated(AccountSerializer, request.data), actor=self.actor)
        return Response(AccountSerializer(account).data, status=201)


class AccountView(CoreView):
    @extend_schema(responses=AccountSerializer)
    def get(self, request: Request, account_id: str) -> Response:
        return Response(AccountSerializer(get_account(account_id)).data)

    @extend_schema(request=AccountSerializer, responses=AccountSerializer)
    def patch(self, request: Request, account_id: str) -> Response:
        account = get_account(account_id)
        changes = validated(AccountSerializer, request.data, partial=True)
        accounts.update_account(account, changes, actor=self.actor)
        return Response(AccountSerializer(account).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, account_id: str) -> Response:
        accounts.delete_account(get_account(account_id), actor=self.actor)
        return Response(status=204)


class CreditsView(CoreView):
    @extend_schema(request=CreditSerializer, responses={201: AccountSerializer})
    def post(self, request: Request, account_id: str) -> Response:
        """Adds to the balance. No payment is taken."""
        account = get_account(account_id)
        accounts.credit_account(account, **validated(CreditSerializer, request.data), actor=self.actor)
        return Response(AccountSerializer(account).data, status=201)


class StatementView(CoreView):
    @extend_schema(parameters=[StatementQuery], responses=StatementSerializer)
    def get(self, request: Request, account_id: str) -> Response:
        return statement(request, get_account(account_id))


class PlansView(CoreView):
    @extend_schema(
        responses=inline_serializer(
            "PlanList", {"data": PlanSerializer(many=True), "has_more": serializers.BooleanField()}
        )
    )
    def get(self, request: Request) -> Response:
        plans = PlanSerializer(Plan.objects.order_by("name"), many=True)
        return Response({"data": plans.data, "has_more": False})


class PlanView(CoreView):
    @extend_schema(responses=PlanSerializer)
    def get(self, request: Request, plan: str) -> Response:
        if (found := Plan.objects.filter(name=plan).first()) is None:
            raise NotFound("No such plan.")
        return Response(PlanSerializer(found).data)

    @extend_schema(request=PlanSerializer, responses={200: PlanSerializer, 201: PlanSerializer})
    def put(self, request: Request, plan: str) -> Response:
        """Makes the plan, or changes the given terms of it."""
        if len(plan) > 50:
            raise Invalid("A plan's name may have at most 50 characters.")
        found = Plan.objects.filter(name=plan).first()
        saved = found or Plan(name=plan)
        for field, value in validated(PlanSerializer, request.data).items():
            setattr(saved, field, value)
        accounts.save_plan(saved, actor=self.actor)
        return Response(PlanSerializer(saved).data, status=200 if found else 201)


class OwnAccountView(ProjectView):
    @extend_schema(responses=OwnAccountSerializer)
    def get(self, request: Request) -> Response:
        """The project's account, with the limits of its plan. Null is no limit."""
        return Response(OwnAccountSerializer(self.project.account).data)


class OwnStatementView(ProjectView):
    @extend_schema(parameters=[StatementQuery], responses=StatementSerializer)
    def get(self, request: Request) -> Response:
        return statement(request, self.project.account)
