from django.urls import path

from logs import views

urlpatterns = [
    path("v1/apps/<str:app>/logs", views.AppLogView.as_view()),
    path("v1/apps/<str:app>/logs/usage", views.UsageView.as_view()),
    path("v1/logs", views.SearchView.as_view()),
    path("v1/sandboxes/<str:id>/exec/<str:command>/output", views.OutputView.as_view()),
    path("core/v1/projects/<str:project_id>/apps/<str:app>/logs", views.OperatorAppLogView.as_view()),
    path(
        "core/v1/projects/<str:project_id>/sessions/<str:session_id>/exec/<str:command>/output",
        views.OperatorOutputView.as_view(),
    ),
]
