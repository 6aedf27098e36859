"""Accounts, their balances and statements, and the plans that they are on."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from console import units
from console.forms import done, form_page, posted
from console.pages import actor_of, operator_page, page_of
from core import accounts, billing
from core.api.accounts import MAX_CREDIT_USD, StatementQuery, get_account
from core.api.views import validated
from core.errors import NotFound
from core.models import Account, Plan


class AccountForm(forms.Form):
    name = forms.CharField(max_length=200)
    plan = forms.ModelChoiceField(Plan.objects.order_by("name"), empty_label=None, initial="unmetered")


class CreditForm(forms.Form):
    amount_usd = forms.DecimalField(
        label="Amount in US dollars",
        min_value=Decimal("0.01"),
        max_value=MAX_CREDIT_USD,
        decimal_places=2,
        help_text="It is added to the balance. No payment is taken.",
    )


class PlanForm(forms.ModelForm):
    class Meta:
        model = Plan
        labels = {
            "name": "Name",
            "log_retention_days": "Days that logs are kept",
            "log_daily_bytes": "Bytes of output kept a day",
            "log_included_gb_months": "GB·months of logs included a month",
            "log_usd_per_gb_month": "Dollars per further GB·month",
            "max_line_bytes": "Longest line, in bytes",
            "lines_per_second": "Lines a second, per instance",
            "deleted_instance_bytes": "Bytes kept of a deleted instance",
            "max_followers": "Log followers at once",
            "max_destinations": "Destinations",
            "egress_included_gb": "GB of export included a month",
            "egress_usd_per_gb": "Dollars per further GB of export",
        }
        fields = list(labels)

    def __init__(self, data: Any, instance: Plan | None) -> None:
        super().__init__(data, instance=instance)
        self.fields["name"].disabled = instance is not None
        for name, value in self.initial.items():
            if isinstance(value, Decimal):
                self.initial[name] = f"{value.normalize():f}"


@operator_page
def account_list(request: HttpRequest) -> HttpResponse:
    listed = Account.objects.annotate(project_count=Count("projects")).order_by("name", "id")
    return render(request, "console/manage/accounts.html", {"page": page_of(request, listed)})


@operator_page
def new_account(request: HttpRequest) -> HttpResponse:
    def save(data: dict[str, Any]) -> HttpResponse:
        account = accounts.create_account(**data, actor=actor_of(request))
        return done(request, f"Created {account.name}.", "account", account.id)

    form = AccountForm(posted(request))
    return form_page(request, form, save, title="New account", button="Create", parent=reverse("settings"))


@operator_page
def account_page(request: HttpRequest, id: str) -> HttpResponse:
    account = get_account(id)
    asked = validated(StatementQuery, request.GET).get("month", f"{timezone.now():%Y-%m}")
    month = date.fromisoformat(f"{asked}-01")
    charges = list(billing.charges_in_month(account, month).order_by("-day", "item"))

    def save(data: dict[str, Any]) -> HttpResponse:
        accounts.update_account(account, data, actor=actor_of(request))
        return done(request, "Saved.", "account", id)

    return form_page(
        request,
        AccountForm(posted(request), initial={"name": account.name, "plan": account.plan_id}),
        save,
        "console/manage/account.html",
        account=account,
        month=month,
        earlier=month - timedelta(days=1),
        later=month + timedelta(days=31) if asked < f"{timezone.now():%Y-%m}" else None,
        charges=charges,
        charged=sum(charge.charged_usd for charge in charges),
        written_off=sum(charge.written_off_usd for charge in charges),
    )


@operator_page
def credit(request: HttpRequest, id: str) -> HttpResponse:
    account = get_account(id)

    def save(data: dict[str, Any]) -> HttpResponse:
        accounts.credit_account(account, **data, actor=actor_of(request))
        return done(request, f"Added {units.usd(data['amount_usd'])}.", "account", id)

    form, parent = CreditForm(posted(request)), reverse("account", args=[id])
    return form_page(request, form, save, title=f"Credit {account.name}", button="Add credit", parent=parent)


@operator_page
@require_POST
def delete_account(request: HttpRequest, id: str) -> HttpResponse:
    account = get_account(id)
    accounts.delete_account(account, actor=actor_of(request))
    return done(request, f"Deleted {account.name}.", "settings")


@operator_page
def plan_list(request: HttpRequest) -> HttpResponse:
    plans = Plan.objects.annotate(account_count=Count("account")).order_by("name")
    return render(request, "console/manage/plans.html", {"plans": plans})


@operator_page
def plan_page(request: HttpRequest, name: str | None = None) -> HttpResponse:
    plan = name and Plan.objects.filter(name=name).first()
    if name and not plan:
        raise NotFound("No such plan.")
    form = PlanForm(posted(request), plan or None)

    def save(data: dict[str, Any]) -> HttpResponse:
        accounts.save_plan(form.instance, actor=actor_of(request))
        return done(request, f"Saved the {form.instance.name} plan.", "plans")

    return form_page(
        request,
        form,
        save,
        title=f"The {name} plan" if name else "New plan",
        note="An empty limit is no limit. An empty price means that more cannot be bought. Changes apply at "
        "once, so a shorter retention deletes older lines.",
        button="Save",
        parent=reverse("plans"),
    )
