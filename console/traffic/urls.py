from django.urls import path

from console.traffic import gateway, metrics, traces

urlpatterns = [
    path("traces", traces.all_traces, name="traces"),
    path("traces/<str:project_id>/<str:trace_id>", traces.trace, name="trace"),
    path("apps/<str:id>/traces", traces.app_traces, name="app-traces"),
    path("apps/<str:id>/metrics", metrics.app_metrics, name="app-metrics"),
    path("apps/<str:id>/gateway", gateway.app_gateway, name="app-gateway"),
]
