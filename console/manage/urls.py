from django.urls import path

from console.manage import accounts, operators, projects

urlpatterns = [
    path("projects", projects.project_list, name="projects"),
    path("projects/new", projects.new_project, name="new-project"),
    path("projects/<str:id>", projects.project_page, name="project"),
    path("projects/<str:id>/delete", projects.delete_project, name="delete-project"),
    path("projects/<str:id>/keys/new", projects.new_key, name="new-key"),
    path("projects/<str:id>/keys/<str:key_id>/revoke", projects.revoke_key, name="revoke-key"),
    path("settings", accounts.account_list, name="settings"),
    path("settings/accounts/new", accounts.new_account, name="new-account"),
    path("settings/accounts/<str:id>", accounts.account_page, name="account"),
    path("settings/accounts/<str:id>/credit", accounts.credit, name="credit-account"),
    path("settings/accounts/<str:id>/delete", accounts.delete_account, name="delete-account"),
    path("settings/plans", accounts.plan_list, name="plans"),
    path("settings/new-plan", accounts.plan_page, name="new-plan"),
    path("settings/plans/<slug:name>", accounts.plan_page, name="plan"),
    path("settings/operators", operators.operator_list, name="operators"),
    path("settings/operators/new", operators.new_operator, name="new-operator"),
    path("settings/operators/<int:id>/role", operators.set_role, name="operator-role"),
    path("settings/operators/<int:id>/password", operators.reset_password, name="operator-password"),
    path("settings/operators/<int:id>/remove", operators.remove_operator, name="remove-operator"),
    path("password", operators.own_password, name="password"),
]
