"""The first page: is anything wrong, and what is running?"""

from django.db import transaction
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_POST

from console.applications.rows import app_rows, with_figures
from console.fleet.attention import concerns
from console.fleet.nodes import host_charts, machines
from console.fleet.rows import fresh_since, session_rows
from console.fleet.sessions import by_figure, in_state, ordered
from console.pages import actor_of, back, is_refresh, operator_page
from core import audit
from core.models import App, Instance, Node, Notice, Session
from telemetry.models import SessionFigures

ROWS = 6


@operator_page
def overview(request: HttpRequest) -> HttpResponse:
    fleet = machines(list(Node.objects.filter(removed_at=None).order_by("name")))
    local = next((machine for machine in fleet if machine.node.is_local), None)
    running = Session.objects.filter(in_state("running"))
    used = SessionFigures.objects.filter(sampled_at__gt=fresh_since())
    context = {
        "concerns": concerns(fleet),
        "sessions": Session.objects.count(),
        "running": running.count(),
        "used": used.aggregate(cores=Sum("cpu_cores"), memory=Sum("memory_bytes")),
        "apps": App.objects.count(),
        "instances": Instance.objects.filter(state=Instance.State.RUNNING).count(),
        "nodes": len(fleet),
        "online": sum(machine.node.online for machine in fleet),
        "machine": local,
        "charts": host_charts(local.node, "1h")[:2] if local else [],
        "rows": by_figure(session_rows(ordered(running, "cpu")[:ROWS], live=is_refresh(request)), "cpu"),
        "app_rows": app_rows(with_figures(App.objects.all(), "cpu")[:ROWS]),
    }
    # With nothing else to show, as on a first run without Docker, the machine takes the lead.
    context["alone"] = local and len(fleet) == 1 and not context["sessions"] and not context["apps"]
    return render(request, "console/fleet/overview.html", context)


@operator_page
@require_POST
@transaction.atomic
def dismiss_notice(request: HttpRequest, id: int) -> HttpResponse:
    for notice in Notice.objects.filter(id=id, dismissed_at=None):
        notice.dismissed_at = timezone.now()
        notice.save(update_fields=["dismissed_at"])
        audit.record(actor_of(request), "notice.dismissed", notice)
    return back(request)
