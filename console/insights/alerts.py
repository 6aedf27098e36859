"""Alerts, and the rules that raise them."""

from typing import Any

from django import forms
from django.db.models import Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from console import units
from console.forms import done, form_page, posted
from console.pages import actor_of, choice_of, chosen_project, operator_page, page_of
from core.api.views import validated
from core.errors import NotFound
from core.lookups import by_id
from core.models import Instance, Project
from diagnostics.alerts import rules
from diagnostics.alerts.evaluation import alerts_for
from diagnostics.alerts.kinds import KINDS
from diagnostics.alerts.models import Alert, Rule
from diagnostics.alerts.schemas import RuleSerializer

STATES = {"firing": "Firing", "pending": "Pending", "resolved": "Resolved"}
# When each kind of rule holds.
CONDITIONS = {
    "memory_high": "Memory is at {threshold} of its limit or more",
    "oom_kill": "{threshold} or more OOM kills in {window}",
    "restart_loop": "{threshold} or more ends in {window}",
    "node_offline": "A node stops reporting",
    "node_disk": "A node's disk is {threshold} full or more",
    "error_rate": "{threshold} or more of requests are 5xx in {window}",
    "log_match": "{threshold} or more lines have “{rule.contains}” in {window}",
    "budget": "A project spends over {threshold} in a UTC {rule.period}",
}
THRESHOLD_LABELS = {"ratio": "Threshold, in percent", "count": "How many times", "usd": "Budget, in dollars"}


class RuleForm(forms.Form):
    """It keeps the fields that its kind takes. The API's serializer judges their values."""

    name = forms.CharField()
    project = forms.ModelChoiceField(
        Project.objects.order_by("name"), required=False, empty_label="All projects"
    )
    app = forms.CharField(label="Only apps of this name", required=False)
    contains = forms.CharField(label="Text to look for", strip=False, help_text="In any letter case.")
    threshold = forms.FloatField(min_value=0)
    period = forms.ChoiceField(label="For each", choices={"day": "UTC day", "month": "UTC month"})
    window_seconds = forms.IntegerField(label="Counted over, in seconds", help_text="From 10 to 3,600.")
    hold_seconds = forms.IntegerField(
        label="Hold time, in seconds", help_text="It fires after holding this long."
    )
    enabled = forms.BooleanField(required=False)

    def __init__(self, data: Any, kind_name: str, rule: Rule | None) -> None:
        kind = KINDS[kind_name]
        initial = {"name": kind.label, "enabled": True, **kind.defaults}
        initial = {name: getattr(rule, name) for name in initial} if rule else initial
        self.scale = 100 if kind.unit == "ratio" else 1
        if initial.get("threshold") is not None:
            initial["threshold"] = f"{initial['threshold'] * self.scale:.12g}"
        super().__init__(data, initial=initial)
        kept = {*initial} if rule or kind.operator_only else {*initial, "project"}
        self.fields = {name: field for name, field in self.fields.items() if name in kept}
        if kind.unit:
            self.fields["threshold"].label = THRESHOLD_LABELS[kind.unit]

    def add_prefix(self, field_name: str) -> str:
        # In a browser, a field named `contains` hides its form's method of that name from every script.
        return "text" if field_name == "contains" else field_name

    def clean_threshold(self) -> float:
        given = self.cleaned_data["threshold"]
        if self.scale == 100 and not 0 < given <= 100:
            raise forms.ValidationError("Give a percentage above 0 and up to 100.")
        return given / self.scale


def condition(rule: Rule) -> str:
    unit = {"ratio": units.percent, "usd": units.usd}.get(KINDS[rule.kind].unit, units.count)
    window = units.duration(rule.window_seconds)
    return CONDITIONS[rule.kind].format(rule=rule, threshold=unit(rule.threshold), window=window)


@operator_page
def alert_list(request: HttpRequest) -> HttpResponse:
    project, state = chosen_project(request), choice_of(request, "state", STATES)
    found = alerts_for(project, state=state or None).select_related("project")
    page = page_of(request, found.order_by(F("resolved_at").desc(nulls_first=True), "-created_at", "id"))
    context = {"page": page, "project": project, "states": STATES, "filtered": bool(project or state)}
    return render(request, "console/insights/alerts.html", context)


@operator_page
def alert_subject(request: HttpRequest, id: str) -> HttpResponse:
    """Leads to what is behind an alert."""
    alert = by_id(Alert.objects.all(), id)
    if alert.subject_type == "project":
        return redirect(reverse("cost", query={"project": str(alert.subject_id), "range": "30d"}))
    if alert.subject_type == "instance":
        instance = by_id(Instance.objects.all(), alert.subject_id)
        return redirect(reverse("app", args=[instance.app_id], query={"instance": str(instance)}))
    query = {"status": "5xx"} if alert.kind == "error_rate" else {}
    if alert.rule and alert.rule.contains:
        query = {"icontains": alert.rule.contains}
    return redirect(reverse(alert.subject_type, args=[alert.subject_id], query=query))


@operator_page
def rule_list(request: HttpRequest) -> HttpResponse:
    firing = Count("alerts", filter=Q(alerts__state=Alert.State.FIRING))
    listed = rules.rules_for(None).select_related("project").annotate(firing=firing)
    page = page_of(request, listed.order_by(F("project__name").asc(nulls_first=True), "name", "id"))
    context = {"page": page, "rows": [(rule, condition(rule)) for rule in page], "kinds": KINDS}
    return render(request, "console/insights/rules.html", context)


@operator_page
def new_rule(request: HttpRequest, kind: str) -> HttpResponse:
    if kind not in KINDS:
        raise NotFound("No such kind of rule.")

    def save(data: dict[str, Any]) -> HttpResponse:
        project = data.pop("project", None)
        given = validated(RuleSerializer, data | {"kind": kind})
        rule = rules.create_rule(project, given, actor=actor_of(request))
        return done(request, f"Added {rule}.", "alert-rules")

    form, title = RuleForm(posted(request), kind, None), f"New rule: {KINDS[kind].label}"
    return form_page(request, form, save, title=title, button="Add", parent=reverse("alert-rules"))


@operator_page
def edit_rule(request: HttpRequest, id: str) -> HttpResponse:
    rule = by_id(Rule.objects.all(), id)
    form, title, note = RuleForm(posted(request), rule.kind, rule), rule.name, f"{condition(rule)}."

    def save(data: dict[str, Any]) -> HttpResponse:
        rules.update_rule(rule, validated(RuleSerializer, data, partial=True), actor=actor_of(request))
        return done(request, f"Saved {rule}.", "alert-rules")

    return form_page(request, form, save, title=title, note=note, parent=reverse("alert-rules"))


@operator_page
@require_POST
def remove_rule(request: HttpRequest, id: str) -> HttpResponse:
    rule = by_id(Rule.objects.all(), id)
    rules.remove_rule(rule, actor=actor_of(request))
    return done(request, f"Removed {rule}.", "alert-rules")
