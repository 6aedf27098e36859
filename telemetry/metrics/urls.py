from django.urls import path

from telemetry.metrics.views import MetricsView

urlpatterns = [path("v1/apps/<str:app>/metrics", MetricsView.as_view())]
