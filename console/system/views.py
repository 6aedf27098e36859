import hmac

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request

from console.pages import operator_page
from console.system.prometheus import exposition
from console.system.vitals import measure
from core.api.views import CoreView, bearer


@operator_page
def system_page(request: HttpRequest) -> HttpResponse:
    vitals = measure()
    context = {
        "vitals": vitals,
        "disk_share": 1 - vitals.disk_free_bytes / vitals.disk_total_bytes,
        "version": settings.VERSION,
    }
    return render(request, "console/system/page.html", context)


class MetricsView(CoreView):
    def perform_authentication(self, request: Request) -> None:
        given = bearer(request.headers.get("Authorization", ""))
        if not hmac.compare_digest(given.encode(), settings.METRICS_KEY.encode()):
            super().perform_authentication(request)

    @extend_schema(responses={(200, "text/plain"): str})
    def get(self, request: Request) -> HttpResponse:
        """Gauges for Prometheus. It takes the Core key, or the metrics key, which opens nothing else."""
        return HttpResponse(exposition(), content_type="text/plain; version=0.0.4; charset=utf-8")
