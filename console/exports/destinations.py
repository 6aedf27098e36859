from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from console.exports.forms import DestinationForm, ReplayForm
from console.forms import done, posted, showing_refusals
from console.pages import actor_of, back, chosen_project, operator_page, page_of
from core.api.views import validated
from core.errors import Invalid
from core.lookups import by_id
from core.projects import default_project
from destinations import lifecycle, replays, status
from destinations.api.inputs import DestinationInput
from destinations.models import Destination, Reason

TONES = {"ok": "ok", "retrying": "warn", "not_connected": "warn", "failing": "bad", "stopped": "bad"}


def _all() -> Any:
    return Destination.objects.select_related("project__account__plan")


def _badge(state: str) -> dict[str, str]:
    return {"label": state.replace("_", " "), "tone": TONES.get(state, "neutral")}


def _summary(destination: Destination) -> dict[str, Any]:
    described = status.describe(destination)
    today = described["today"]
    return {
        "destination": destination,
        "status": described,
        "badge": _badge(described["state"]),
        "sent": sum(today["sent"].values()),
        "not_sent": sum(today["not_sent"].values()),
    }


@operator_page
def listing(request: HttpRequest) -> HttpResponse:
    project = chosen_project(request)
    found = _all().filter(project=project) if project else _all()
    page = page_of(request, found.order_by("-failing", "project__name", "name"))
    context = {"project": project, "page": page, "rows": [_summary(destination) for destination in page]}
    return render(request, "console/exports/destinations.html", context)


@operator_page
def detail(request: HttpRequest, id: str) -> HttpResponse:
    destination = by_id(_all(), id)
    context = _summary(destination)
    described = context["status"]
    context["signals"] = [
        progress
        | {"name": name, "url": destination.url(name), "sent": described["today"]["sent"][name]}
        | {"badge": _badge(progress["state"])}
        for name, progress in described["signals"].items()
    ]
    context["reasons"] = [(name, Reason(name).label, n) for name, n in described["today"]["not_sent"].items()]
    context["replay_form"] = ReplayForm()
    return render(request, "console/exports/destination.html", context)


@operator_page
def edit(request: HttpRequest, id: str | None = None) -> HttpResponse:
    destination = by_id(_all(), id) if id else None
    initial = {"project": chosen_project(request) or default_project()}
    form = DestinationForm(posted(request), destination=destination, initial=initial)
    if form.is_valid():
        with showing_refusals(form):
            given, actor = validated(DestinationInput, form.given()), actor_of(request)
            if destination:
                saved = lifecycle.update_destination(destination, given, actor=actor)
                lost = destination.header_names and not saved.header_names
                message = "Saved. Its headers were removed." if lost else "Saved."
            else:
                saved = lifecycle.create_destination(form.cleaned_data["project"], given, actor=actor)
                message = "It took a test record of each signal. Export starts from now."
            return done(request, message, "destination", saved.id)
    if form.is_bound:
        form.ask_for_headers_again()
    context = {"form": form, "destination": destination}
    return render(request, "console/exports/destination_form.html", context)


@operator_page
@require_POST
def test(request: HttpRequest, id: str) -> HttpResponse:
    answers = lifecycle.test_destination(by_id(_all(), id), actor=actor_of(request))
    messages.success(request, f"The receiver took a test record of {', '.join(answers)}.")
    return back(request)


@operator_page
@require_POST
def replay(request: HttpRequest, id: str) -> HttpResponse:
    destination, form = by_id(_all(), id), ReplayForm(request.POST)
    if not form.is_valid():
        raise Invalid(f"Check the time range. {next(iter(form.errors.values()))[0]}")
    times = {name: moment and moment.isoformat() for name, moment in form.cleaned_data.items()}
    replays.start_replay(destination, **times, actor=actor_of(request))
    return done(request, "The replay has started.", "destination", destination.id)


@operator_page
@require_POST
def cancel_replay(request: HttpRequest, id: str, replay_id: str) -> HttpResponse:
    replays.cancel_replay(by_id(_all(), id), replay_id, actor=actor_of(request))
    return back(request)


@operator_page
@require_POST
def remove(request: HttpRequest, id: str) -> HttpResponse:
    destination = by_id(_all(), id)
    lifecycle.remove_destination(destination, actor=actor_of(request))
    return done(request, f"Deleted {destination.name}.", "destinations")
