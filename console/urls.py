from django.contrib.auth.views import LogoutView
from django.urls import include, path

from console.applications import views as apps
from console.fleet import nodes, overview, session, sessions
from console.logview import pages as logs
from console.logview import reads, usage
from console.pages import shows_errors
from console.signin import SignIn

sign_in = shows_errors(SignIn.as_view())

urlpatterns = [
    path("login", sign_in, name="login"),
    path("admin/login/", sign_in),
    path("logout", LogoutView.as_view(), name="logout"),
    path("", overview.overview, name="overview"),
    path("notices/<int:id>/dismiss", overview.dismiss_notice, name="dismiss-notice"),
    path("sessions", sessions.session_list, name="sessions"),
    path("sessions/<str:id>", session.session_page, name="session"),
    path("sessions/<str:id>/lines", reads.session_lines, name="session-lines"),
    path("sessions/<str:id>/volume", reads.session_volume, name="session-volume"),
    path("sessions/<str:id>/delete", session.delete_session, name="delete-session"),
    path("nodes", nodes.node_list, name="nodes"),
    path("nodes/new", nodes.new_node, name="new-node"),
    path("nodes/<str:id>", nodes.node_page, name="node"),
    path("nodes/<str:id>/projects", nodes.limit_node, name="limit-node"),
    path("nodes/<str:id>/remove", nodes.remove_node, name="remove-node"),
    path("apps", apps.app_list, name="apps"),
    path("apps/new", apps.new_app, name="new-app"),
    path("apps/<str:id>", logs.app_page, name="app"),
    path("apps/<str:id>/lines", reads.app_lines, name="app-lines"),
    path("apps/<str:id>/volume", reads.app_volume, name="app-volume"),
    path("apps/<str:id>/usage", usage.usage_page, name="app-usage"),
    path("apps/<str:id>/delete-lines", usage.delete_lines, name="delete-lines"),
    path("apps/<str:id>/instances", apps.instances, name="app-instances"),
    path("apps/<str:id>/instances/<str:instance_id>/remove", apps.remove_instance, name="remove-instance"),
    path("apps/<str:id>/settings", apps.app_settings, name="app-settings"),
    path("apps/<str:id>/delete", apps.delete_app, name="delete-app"),
    path("logs", logs.search_page, name="logs"),
    path("projects/<str:id>/lines", reads.project_lines, name="project-lines"),
    path("", include("console.manage.urls")),
    path("", include("console.insights.urls")),
    path("", include("console.agents.urls")),
    path("", include("console.traffic.urls")),
    path("", include("console.exports.urls")),
]
