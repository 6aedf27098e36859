"""The network monitors of all projects, and the providers that they probe."""

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from console.forms import done, form_page, posted
from console.pages import actor_of, operator_page
from core.errors import NotFound
from core.models import Project
from diagnostics.models import MAX_PROVIDER, ProbeTarget
from diagnostics.network import monitor, probes

# Worst first.
TONES = {"offline": "bad", "degraded": "warn", "online": "ok", "unknown": "neutral"}
REASONS = {
    "init": "Nothing seen since Sandscope started",
    "request_ok": "A request got through",
    "probe_ok": "A probe got through",
    "request_failed": "A request failed",
    "probe_failed": "A probe failed",
    "stream_stall": "A stream stalled",
    "multi_host_dns": "Several hosts' names did not resolve",
    "suspend_resume": "Nothing seen since the machine woke",
}


class ProviderForm(forms.Form):
    project = forms.ModelChoiceField(Project.objects.order_by("name"), empty_label=None)
    provider = forms.CharField(max_length=MAX_PROVIDER, help_text="As agents name it, such as anthropic.")
    url = forms.CharField(
        label="URL", help_text="Such as https://api.anthropic.com. Any HTTP answer counts as reachable."
    )


@operator_page
def indicator(request: HttpRequest) -> HttpResponse:
    """The worst status of any project. The page says what it shows, and gets nothing if that holds."""
    counts = monitor.status_counts()
    status = next((status for status in TONES if counts[status]), "unknown")
    if request.GET.get("shown") == status:
        return HttpResponse(status=204)
    return render(request, "console/agents/indicator.html", {"status": status, "tone": TONES[status]})


@operator_page
def network_page(request: HttpRequest) -> HttpResponse:
    states = sorted(monitor.all_states().items(), key=lambda pair: list(TONES).index(pair[1].health.status))
    context = {
        "enabled": settings.NETWORK_MONITOR,
        "rows": [
            (project, state, TONES[state.health.status], REASONS[state.health.reason])
            for project, state in states
        ],
        "targets": ProbeTarget.objects.select_related("project").order_by("project__name", "provider"),
    }
    return render(request, "console/agents/network.html", context)


@operator_page
def add_provider(request: HttpRequest) -> HttpResponse:
    def save(data: dict) -> HttpResponse:
        target, _ = probes.set_target(**data, actor=actor_of(request))
        return done(request, f"{target} will be probed while the network is not well.", "network")

    form = ProviderForm(posted(request))
    return form_page(request, form, save, title="Probe a provider", button="Save", parent=reverse("network"))


@operator_page
@require_POST
def remove_provider(request: HttpRequest, id: int) -> HttpResponse:
    target = ProbeTarget.objects.filter(id=id).first()
    if target is None:
        raise NotFound("No such provider.")
    probes.remove_target(target, actor=actor_of(request))
    return done(request, f"{target} is no longer probed.", "network")
