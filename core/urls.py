from django.urls import path

from core.api import accounts, apps, health, instances, nodes, projects, records, reference, sessions

PROJECT = "core/v1/projects/<str:project_id>"
SESSION = f"{PROJECT}/sessions/<str:session_id>"

urlpatterns = [
    path("health", health.HealthView.as_view()),
    path("openapi.json", reference.DocumentView.as_view(), name="openapi"),
    path("docs", reference.BrowserView.as_view(url_name="openapi")),
    path("core/v1/accounts", accounts.AccountsView.as_view()),
    path("core/v1/accounts/<str:account_id>", accounts.AccountView.as_view()),
    path("core/v1/accounts/<str:account_id>/credits", accounts.CreditsView.as_view()),
    path("core/v1/accounts/<str:account_id>/statement", accounts.StatementView.as_view()),
    path("core/v1/plans", accounts.PlansView.as_view()),
    path("core/v1/plans/<slug:plan>", accounts.PlanView.as_view()),
    path("core/v1/projects", projects.ProjectsView.as_view()),
    path(PROJECT, projects.OneProjectView.as_view()),
    path(f"{PROJECT}/keys", projects.KeysView.as_view()),
    path(f"{PROJECT}/keys/<str:key_id>", projects.KeyView.as_view()),
    path(f"{PROJECT}/sessions", sessions.SessionsView.as_view()),
    path(SESSION, sessions.SessionView.as_view()),
    path(f"{SESSION}/allocations", sessions.AllocationsView.as_view()),
    path(f"{SESSION}/allocations/<str:allocation_id>", sessions.AllocationView.as_view()),
    path(f"{PROJECT}/apps", apps.OperatorAppsView.as_view()),
    path(f"{PROJECT}/apps/<str:app>", apps.OperatorAppView.as_view()),
    path(f"{PROJECT}/apps/<str:app>/instances", instances.InstancesView.as_view()),
    path(f"{PROJECT}/apps/<str:app>/instances/<str:instance_id>", instances.InstanceView.as_view()),
    path("core/v1/sandbox/nodes", nodes.NodesView.as_view()),
    path("core/v1/sandbox/nodes/<str:node_id>", nodes.NodeView.as_view()),
    path("v1/account", accounts.OwnAccountView.as_view()),
    path("v1/account/statement", accounts.OwnStatementView.as_view()),
    path("v1/apps", apps.AppsView.as_view()),
    path("v1/apps/<str:app>", apps.AppView.as_view()),
    path("v1/audit", records.AuditView.as_view()),
    path("v1/events", records.EventsView.as_view()),
]
