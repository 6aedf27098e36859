"""What the fleet costs and wastes, and the prices behind that."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from console.fleet.rows import PROVIDERS
from console.forms import done, form_page, posted
from console.pages import actor_of, choice_of, chosen_project, operator_page, text_of
from diagnostics.reports import prices
from diagnostics.reports.cost import cost_report
from diagnostics.reports.models import Price
from diagnostics.reports.schemas import MAX_RATE_USD
from diagnostics.reports.waste import waste_report

# In UTC days, today included.
RANGES = {"today": 1, "7d": 7, "30d": 30}
ROWS = 20
PRICED = {Price.DEFAULT: "Any provider with no price of its own", **PROVIDERS}


def _rate(label: str) -> forms.DecimalField:
    return forms.DecimalField(
        label=label, min_value=0, max_value=MAX_RATE_USD, decimal_places=9, required=False
    )


class PriceForm(forms.Form):
    provider = forms.ChoiceField(choices=PRICED)
    usd_per_hour = _rate("Dollars per hour of running")
    usd_per_core_hour = _rate("Dollars per core and hour")
    usd_per_gib_hour = _rate("Dollars per GiB of memory and hour")


@operator_page
def cost_page(request: HttpRequest) -> HttpResponse:
    project, preset = chosen_project(request), choice_of(request, "range", RANGES, "7d")
    first = timezone.now().date() - timedelta(days=RANGES[preset] - 1)
    report = cost_report(project, first=first, limit=ROWS)
    context = {
        "project": project,
        "span": {"preset": preset, "choices": list(RANGES)},
        "report": report,
        "projects": [row for row in report["projects"] if row["cost"].compute_hours or row["cost"].tokens][
            :ROWS
        ],
        "priced": Price.objects.exists(),
    }
    return render(request, "console/insights/cost.html", context)


@operator_page
def waste_page(request: HttpRequest) -> HttpResponse:
    project = chosen_project(request)
    context = {
        "project": project,
        "waste": waste_report(project, limit=ROWS),
        "priced": Price.objects.exists(),
    }
    return render(request, "console/insights/waste.html", context)


@operator_page
def price_list(request: HttpRequest) -> HttpResponse:
    listed = [(price, PRICED.get(price.pk, price.pk)) for price in Price.objects.order_by("provider_type")]
    return render(request, "console/insights/prices.html", {"prices": listed})


@operator_page
def set_price(request: HttpRequest) -> HttpResponse:
    provider = text_of(request, "provider")
    known: Any = Price.objects.filter(provider_type=provider).values().first() or {}
    rates = {name: f"{rate.normalize():f}" for name, rate in known.items() if isinstance(rate, Decimal)}
    form = PriceForm(posted(request), initial={"provider": provider, **rates})
    if known and provider not in PRICED:
        form.fields["provider"] = forms.ChoiceField(choices={provider: provider})

    def save(data: dict[str, Any]) -> HttpResponse:
        given = {name: rate for name, rate in data.items() if isinstance(rate, Decimal)}
        prices.set_price(data["provider"], **given, actor=actor_of(request))
        return done(request, "Saved the price.", "prices")

    note = "The three parts add up, and an empty one is zero. A price also applies to past hours."
    return form_page(request, form, save, title="Set a price", note=note, parent=reverse("prices"))


@operator_page
@require_POST
def remove_price(request: HttpRequest) -> HttpResponse:
    prices.remove_price(request.POST.get("provider", "").replace("\0", ""), actor=actor_of(request))
    return done(request, "Removed the price.", "prices")
