from django.urls import path

from telemetry.run import views

urlpatterns = [
    path("v1/sandboxes", views.SandboxesView.as_view()),
    path("v1/sandboxes/<str:session_id>/end", views.EndRunView.as_view()),
]
