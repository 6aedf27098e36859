from typing import Any

from django.contrib import messages
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from console.exports.forms import WebhookForm
from console.forms import done, form_page, posted, showing_refusals
from console.pages import actor_of, back, chosen_project, operator_page, page_of
from core.api.views import validated
from core.lookups import by_id
from core.projects import default_project
from destinations import webhooks
from destinations.api.inputs import WebhookInput
from destinations.models import Webhook, WebhookDelivery


def _find(id: str) -> Webhook:
    return by_id(Webhook.objects.select_related("project"), id)


@operator_page
def listing(request: HttpRequest) -> HttpResponse:
    project, created = chosen_project(request), None
    blank = {"project": project or default_project()}
    form = WebhookForm(posted(request), initial=blank)
    if form.is_valid():
        with showing_refusals(form):
            given = validated(WebhookInput, form.given())
            # The secret goes in this one page, since a message would pass through a cookie.
            created = webhooks.create_webhook(form.cleaned_data["project"], given, actor=actor_of(request))
            form = WebhookForm(initial=blank)
    last = WebhookDelivery.objects.filter(webhook=OuterRef("id"), attempts__gt=0).order_by("-created_at")[:1]
    found = (Webhook.objects.filter(project=project) if project else Webhook.objects.all()).annotate(
        pending=Count("deliveries", filter=Q(deliveries__due_at__isnull=False)),
        last_error=Subquery(last.values("last_error")),
        last_attempt_at=Subquery(last.values("last_attempt_at")),
    )
    page = page_of(request, found.select_related("project").order_by("project__name", "created_at"))
    context = {"project": project, "page": page, "form": form, "created": created}
    return render(request, "console/exports/webhooks.html", context)


@operator_page
def detail(request: HttpRequest, id: str) -> HttpResponse:
    webhook = _find(id)
    form = WebhookForm(posted(request), webhook=webhook)

    def save(data: dict[str, Any]) -> HttpResponse:
        changes = validated(WebhookInput, form.given(), partial=True)
        # A fresh copy, so that the page does not show a change that is refused.
        webhooks.update_webhook(_find(id), changes, actor=actor_of(request))
        return done(request, "Saved.", "webhook", webhook.id)

    page = page_of(request, webhook.deliveries.select_related("event").order_by("-created_at"))
    return form_page(request, form, save, "console/exports/webhook.html", webhook=webhook, page=page)


@operator_page
@require_POST
def test(request: HttpRequest, id: str) -> HttpResponse:
    webhooks.test_webhook(_find(id), actor=actor_of(request))
    messages.success(request, "It took a test event.")
    return back(request)


@operator_page
@require_POST
def remove(request: HttpRequest, id: str) -> HttpResponse:
    webhooks.remove_webhook(_find(id), actor=actor_of(request))
    return done(request, "Deleted the webhook.", "webhooks")
