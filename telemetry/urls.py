from django.urls import path

from telemetry import views
from telemetry.providers.reading import e2b_provider

# Now, or the first read would spend its budget on loading the SDK.
e2b_provider()

SESSION = "core/v1/projects/<str:project_id>/sessions/<str:session_id>"

urlpatterns = [
    path("core/v1/sandbox/runtime-observations", views.ObservationsView.as_view()),
    path(f"{SESSION}/runtime-observation", views.ObservationView.as_view()),
    path(f"{SESSION}/runtime-history", views.HistoryView.as_view()),
    path("core/v1/sandbox/nodes/<str:node_id>", views.NodeView.as_view()),
]
