"""How requests reach an app."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages import find_app, operator_page
from telemetry.node.gateway.table import Offer
from telemetry.routing import tables
from telemetry.routing.models import Machine

OFFERS = {
    Offer.RUNNING: ("Has a running instance", "ok"),
    Offer.WAKE: ("Wakes an instance", "info"),
    Offer.MAKE: ("Makes an instance", "info"),
    Offer.DOWN: ("Its instances are down", "bad"),
}


@operator_page
def app_gateway(request: HttpRequest, id: str) -> HttpResponse:
    app = find_app(id)
    route = tables.route_of(app)
    context = {
        "app": app,
        "route": route,
        "host": tables.default_host(app),
        "machines": [
            (hop, *OFFERS[hop.offer]) for hop in (route.machines if route else []) if hop.offer in OFFERS
        ],
        "has_gateway": Machine.objects.filter(node__removed_at=None).exists(),
    }
    return render(request, "console/traffic/gateway.html", context)
