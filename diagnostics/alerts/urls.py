from django.urls import path

from diagnostics.alerts import views
from diagnostics.scopes import ForOperator, ForProject, served

ROOTS: list[tuple[str, type[ForOperator | ForProject]]] = [
    ("core/v1", ForOperator),
    ("core/v1/projects/<str:project_id>", ForOperator),
    ("v1", ForProject),
]
ROUTES = {"alerts": views.Alerts, "alert-rules": views.Rules, "alert-rules/<str:rule_id>": views.OneRule}

urlpatterns = [
    path(f"{root}/{route}", served(handlers, to=holder))
    for root, holder in ROOTS
    for route, handlers in ROUTES.items()
]
