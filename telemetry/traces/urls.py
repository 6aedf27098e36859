from django.urls import path

from telemetry.traces.reading import TraceView

urlpatterns = [path("v1/traces/<str:trace_id>", TraceView.as_view())]
