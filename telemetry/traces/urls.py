from django.urls import path

from telemetry.otlp.views import LogsView, MetricsView, TracesView
from telemetry.traces.reading import TraceView

urlpatterns = [
    path("v1/logs", LogsView.as_view()),
    path("v1/metrics", MetricsView.as_view()),
    path("v1/traces", TracesView.as_view()),
    path("v1/traces/<str:trace_id>", TraceView.as_view()),
]
