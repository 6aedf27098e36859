"""The list of apps, and an app's instances and settings."""

from dataclasses import replace
from typing import Any

from django import forms
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from console.applications.rows import SORTS, app_rows, with_figures
from console.fleet.ends import Status, end_status
from console.fleet.rows import current
from console.forms import NameToDelete, done, form_page, posted
from console.pages import actor_of, back, choice_of, chosen_project, find_app, operator_page, page_of, text_of
from core import applications
from core.lookups import by_id
from core.models import App, Instance, Project
from diagnostics.reports.endings import end_of
from telemetry import figures

INSTANCE_TONES = {"running": "ok", "paused": "info"}


class NewAppForm(forms.Form):
    project = forms.ModelChoiceField(Project.objects.order_by("name"), empty_label=None)
    name = forms.RegexField(
        f"^{applications.APP_NAME}$",
        strip=True,
        error_messages={"invalid": "Use up to 128 letters, digits, dots, hyphens and underscores."},
    )


def _switch(label: str, help_text: str) -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


def _share(label: str, help_text: str) -> forms.FloatField:
    return forms.FloatField(label=label, help_text=help_text, min_value=0, max_value=1)


class SettingsForm(forms.Form):
    """Its fields have the names of the model's."""

    log_output = _switch("Read output", "What its instances print to stdout and stderr.")
    log_keep = _switch("Keep output", "When off, lines stay for an hour, and are not billed.")
    log_mask_secrets = _switch("Mask secrets", "Keys and tokens are replaced before a line is stored.")
    keep_agent_content = _switch("Store agents' content", "Prompts, completions and tool content, as sent.")
    log_retention_days = forms.IntegerField(
        label="Days to keep lines", min_value=1, max_value=36500, required=False
    )
    request_sample_rate = _share(
        "Share of request lines to keep", "From 0 to 1. Metrics count every request."
    )
    request_keep_errors = _switch("Always keep failed requests", "Whatever the share above.")
    trace_sample_rate = _share("Share of requests to trace", "From 0 to 1. At 0, headers pass unchanged.")
    trace_trust_incoming = _switch("Trust callers' traces", "Leave it off for an app that anyone can reach.")


@operator_page
def app_list(request: HttpRequest) -> HttpResponse:
    project, text = chosen_project(request), text_of(request, "q")
    sort = choice_of(request, "sort", SORTS, "name")
    found = (project.apps if project else App.objects).filter(name__icontains=text)
    page = page_of(request, with_figures(found, sort))
    context = {"page": page, "app_rows": app_rows(page), "project": project, "sort": sort}
    return render(request, "console/apps/list.html", context | {"filtered": bool(project or text)})


@operator_page
def new_app(request: HttpRequest) -> HttpResponse:
    def save(data: dict[str, Any]) -> HttpResponse:
        app = applications.create_app(**data, actor=actor_of(request))
        return done(request, f"Created {app.name}.", "app", app.id)

    form = NewAppForm(posted(request), initial={"project": chosen_project(request)})
    return form_page(request, form, save, title="New app", button="Create", parent=reverse("apps"))


def _instance_status(instance: Instance) -> Status:
    if instance.native_id and (end := end_of(instance)):
        return replace(end_status(end.cause, end.exit_code), explanation=" ".join(end.evidence))
    return Status(instance.state.capitalize(), INSTANCE_TONES.get(instance.state, "neutral"))


@operator_page
def instances(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)
    newest = [F("ended_at").desc(nulls_first=True), F("created_at").desc()]
    page = page_of(request, app.instances.select_related("node").order_by(*newest))
    found = figures.stored(list(page))
    rows = [
        {
            "instance": instance,
            "now": None if instance.ended_at else current(found.get(instance.id)),
            "status": _instance_status(instance),
        }
        for instance in page
    ]
    return render(request, "console/apps/instances.html", {"app": app, "page": page, "rows": rows})


@operator_page
@require_POST
def remove_instance(request: HttpRequest, id: str, instance_id: str) -> HttpResponse:
    present = find_app(id).instances.exclude(state=Instance.State.REMOVED)
    applications.remove_instance(by_id(present, instance_id), actor=actor_of(request))
    return back(request)


@operator_page
def app_settings(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)
    form = SettingsForm(
        posted(request), initial={name: getattr(app, name) for name in SettingsForm.base_fields}
    )
    days = app.project.account.plan.log_retention_days
    form.fields["log_retention_days"].help_text = f"Empty follows the plan, which keeps at most {days}."

    def save(data: dict[str, Any]) -> HttpResponse:
        applications.update_app(app, data, actor=actor_of(request))
        return done(request, "Saved. The settings apply at once.", "app-settings", id)

    keeping = app.logs_state.select_related("node")
    return form_page(request, form, save, "console/apps/settings.html", app=app, keeping=keeping)


@operator_page
def delete_app(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)

    def save(data: dict[str, Any]) -> HttpResponse:
        applications.delete_app(app, actor=actor_of(request))
        return done(request, f"Deleted {app.name}.", "apps")

    return form_page(
        request,
        NameToDelete(posted(request), app.name),
        save,
        title=f"Delete {app.name}",
        warning="This deletes its logs, metrics and spans. Its containers keep running, unwatched.",
        button="Delete the app",
        parent=reverse("app-settings", args=[id]),
    )
