from django.urls import path

from console.system import views

urlpatterns = [
    path("system", views.system_page, name="system"),
    path("metrics", views.MetricsView.as_view()),
]
