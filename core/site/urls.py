from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    # The receiver shares /v1/logs with log search, and the node detail its path with node removal.
    # In both cases the higher app's view serves every method, so higher apps come first.
    path("", include("destinations.urls")),
    path("", include("diagnostics.alerts.urls")),
    path("", include("diagnostics.reports.urls")),
    path("", include("diagnostics.urls")),
    path("", include("telemetry.traces.urls")),
    path("", include("telemetry.metrics.urls")),
    path("", include("telemetry.run.urls")),
    path("", include("telemetry.urls")),
    path("", include("logs.urls")),
    path("", include("core.urls")),
    path("", include("console.system.urls")),
    path("", include("console.urls")),
    path("admin/", admin.site.urls),
]

handler400 = "core.api.errors.bad_request"
handler404 = "core.api.errors.not_found"
handler500 = "core.api.errors.server_error"
