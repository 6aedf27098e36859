from django.urls import path

from diagnostics.reports import views
from diagnostics.scopes import ForOperator, ForProject, served

PROJECT = "core/v1/projects/<str:project_id>"

urlpatterns = [
    path("core/v1/prices", views.PricesView.as_view()),
    path("core/v1/prices/<str:provider_type>", views.PriceView.as_view()),
]
for name, handlers in {"report": views.Report, "timeline": views.Timeline, "cost": views.SessionCost}.items():
    urlpatterns += [
        path(f"{PROJECT}/sessions/<str:session_id>/{name}", served(handlers, to=ForOperator)),
        path(f"v1/sandboxes/<str:session_id>/{name}", served(handlers, to=ForProject)),
    ]
for name, handlers in {"cost": views.Cost, "waste": views.Waste}.items():
    urlpatterns += [
        path(f"core/v1/{name}", served(handlers, to=ForOperator)),
        path(f"{PROJECT}/{name}", served(handlers, to=ForOperator)),
        path(f"v1/{name}", served(handlers, to=ForProject)),
    ]
