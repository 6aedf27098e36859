from django.urls import path

from diagnostics import agents
from diagnostics.network import views as network
from diagnostics.usage import exact, overview, reporting

urlpatterns = [
    path("api/client-handshake", agents.Handshake.as_view()),
    path("api/agents/<path:agent_id>/input-config", agents.InputConfig.as_view()),
    path("api/network/health", network.NetworkHealth.as_view()),
    path("api/network/observations", network.Observations.as_view()),
    path("api/network/providers", network.Providers.as_view()),
    path("api/network/providers/<str:provider>", network.OneProvider.as_view()),
    path("api/runs", reporting.Runs.as_view()),
    path("api/runs/recent-calls", overview.RecentCalls.as_view()),
    path("api/runs/usage/summary", overview.UsageSummary.as_view()),
    path("v1/usage", exact.ExactUsage.as_view()),
]
