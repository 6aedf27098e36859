"""Forms that gather what the API takes. Its serializers do the checking."""

import re
from typing import Any

from django import forms

from core.models import Project
from destinations.models import KINDS, SIGNALS, Destination, Webhook


def _boxes(names: Any, **options: Any) -> forms.MultipleChoiceField:
    choices = [(name, name.capitalize()) for name in names]
    return forms.MultipleChoiceField(
        choices=choices, initial=list(names), widget=forms.CheckboxSelectMultiple, **options
    )


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


class SecretLines(forms.Textarea):
    def format_value(self, value: Any) -> None:
        """What was typed is a credential, so no page repeats it, even beside an error."""


class ExportForm(forms.Form):
    project = forms.ModelChoiceField(Project.objects.order_by("name"), empty_label=None)

    def __init__(self, *arguments: Any, editing: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if editing:
            del self.fields["project"]


class DestinationForm(ExportForm):
    name = forms.CharField(widget=forms.TextInput({"placeholder": "grafana"}))
    endpoint = forms.CharField(
        required=False,
        widget=forms.TextInput({"placeholder": "https://otlp.example.com/otlp", "inputmode": "url"}),
        help_text="The OTLP/HTTP base URL. /v1/logs, /v1/metrics or /v1/traces is added to it.",
    )
    headers = forms.CharField(
        required=False,
        widget=SecretLines(
            {"rows": 2, "placeholder": "Authorization: Basic …", "autocomplete": "off", "spellcheck": "false"}
        ),
        help_text="One on each line. They are stored encrypted, and never shown again.",
    )
    drop_headers = forms.BooleanField(label="Remove the stored headers", required=False)
    signals = _boxes(SIGNALS)
    kinds = _boxes(KINDS, label="Kinds of line", required=False)
    apps = forms.CharField(
        required=False,
        widget=forms.TextInput({"placeholder": "All"}),
        help_text="Names, separated by commas. Sessions' metrics go only with all apps.",
    )
    protocol = forms.ChoiceField(choices=Destination.Protocol)
    compression = forms.ChoiceField(choices=Destination.Compression)
    temporality = forms.ChoiceField(
        choices=Destination.Temporality, help_text="Grafana takes only cumulative, and Datadog only delta."
    )
    logs_endpoint = forms.CharField(required=False, help_text="A whole URL, in place of the base URL.")
    metrics_endpoint = forms.CharField(required=False)
    traces_endpoint = forms.CharField(required=False)

    def __init__(self, *arguments: Any, destination: Destination | None = None, **options: Any) -> None:
        if destination:
            options["initial"] = forms.model_to_dict(destination) | {
                "apps": ", ".join(destination.apps or [])
            }
        super().__init__(*arguments, editing=destination is not None, **options)
        if destination and destination.header_names:
            self.fields["headers"].help_text = (
                f"Leave this empty to keep {', '.join(destination.header_names)}. "
                "A change of host removes them, unless you give them again."
            )
        else:
            del self.fields["drop_headers"]

    def clean_headers(self) -> dict[str, str]:
        headers = {}
        for number, line in enumerate(self.cleaned_data["headers"].removeprefix("\ufeff").splitlines(), 1):
            if not line.strip():
                continue
            if not (pair := re.fullmatch(r"\s*([^:=\s]+)\s*[:=](.*)", line)):
                raise forms.ValidationError(f"Line {number} is not of the form Name: value.")
            if pair[1] in headers:
                raise forms.ValidationError(f"Line {number} gives a header for the second time.")
            headers[pair[1]] = pair[2]
        return headers

    def given(self) -> dict[str, Any]:
        given = self.cleaned_data | {"apps": _words(self.cleaned_data["apps"]) or "all"}
        given.pop("project", None)
        if not given.pop("drop_headers", False) and not given["headers"]:
            del given["headers"]
        return given

    def ask_for_headers_again(self) -> None:
        if self.data.get("headers", "").strip() and "headers" not in self.errors:
            self.add_error("headers", "Enter the headers again: they are never put back in a page.")


class WebhookForm(ExportForm):
    name = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "On-call channel"}))
    url = forms.CharField(
        label="URL",
        widget=forms.TextInput({"placeholder": "https://hooks.slack.com/services/…", "autocomplete": "off"}),
        help_text="It is stored encrypted, and only its host is shown.",
    )
    format = forms.ChoiceField(choices=[("", "By its host"), *Webhook.Format.choices], required=False)
    events = forms.CharField(
        initial="*", help_text="Types, separated by commas: alert.*, destination.failing"
    )

    def __init__(self, *arguments: Any, webhook: Webhook | None = None, **options: Any) -> None:
        if webhook:
            options["initial"] = forms.model_to_dict(webhook) | {"events": ", ".join(webhook.events)}
        super().__init__(*arguments, editing=webhook is not None, **options)
        if webhook:
            self.fields["url"].required = False
            self.fields["url"].widget.attrs["placeholder"] = f"{webhook.origin}/…"
            self.fields["url"].help_text = "Leave this empty to keep it."

    def given(self) -> dict[str, Any]:
        cleaned = self.cleaned_data
        chosen = {name: cleaned[name] for name in ("url", "format") if cleaned[name]}
        return chosen | {"name": cleaned["name"], "events": _words(cleaned["events"])}


class ReplayForm(forms.Form):
    since = forms.DateTimeField(
        label="From", widget=forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S")
    )
    until = forms.DateTimeField(
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S"),
        help_text="Empty means now. Lines that the receiver already has will reach it twice.",
    )
