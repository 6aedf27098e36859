"""What an operator does without curl."""

from decimal import Decimal

import pytest
from django.contrib.auth.models import User
from django.test import Client

from core import keys
from core.models import Account, App, AuditEntry, Node, Plan, Project
from tests.conftest import client_with


def audited(action):
    return list(
        AuditEntry.objects.filter(action=action, actor_type="operator").values_list("actor_id", flat=True)
    )


def test_a_project_and_its_key_from_start_to_end(console):
    page = console.post("/projects/new", {"name": " shop "}).url
    project = Project.objects.get(name="shop")
    secret = console.post(f"{page}/keys/new", {"name": "ci", "scopes": ["read"], "user_id": "ada"}).context[
        "secret"
    ]
    holder = client_with(secret)
    assert holder.get("/v1/apps").status_code == 200
    assert holder.post("/v1/apps", {"name": "x"}).status_code == 403
    assert secret not in console.get(page).text

    console.post(f"{page}/keys/{project.keys.get().id}/revoke")
    assert holder.get("/v1/apps").status_code == 401
    assert console.post(f"{page}/delete", {"name": "other"}).status_code == 400
    assert console.post(f"{page}/delete", {"name": "shop"}).url == "/projects"
    assert not Project.objects.filter(name="shop").exists()
    assert audited("project.created") == audited("key.revoked") == audited("project.deleted") == ["admin"]


def test_a_refusal_keeps_what_was_typed(console, project):
    response = console.post("/projects/new", {"name": "acme"})
    assert response.context["form"].errors == {"name": ["A project with this name exists."]}
    assert 'value="acme"' in response.text


def test_a_refused_button_says_why_on_the_same_page(console, project):
    page = f"/settings/accounts/{project.account_id}"
    response = console.post(f"{page}/delete", headers={"Referer": f"http://testserver{page}"}, follow=True)
    assert "cannot be deleted" in response.text
    assert response.request["PATH_INFO"] == page


def test_a_node_is_added_limited_and_removed(console, project):
    secret = console.post("/nodes/new", {"name": "edge", "projects": [project.id]}).context["secret"]
    node = keys.find_node(secret)
    assert (node.limited, list(node.projects.all())) == (True, [project])
    assert "Waiting for it to connect" in console.get(f"/nodes/{node.id}").text
    console.post(f"/nodes/{node.id}/projects")
    assert not Node.objects.get(id=node.id).limited
    console.post(f"/nodes/{node.id}/remove")
    assert keys.find_node(secret) is None


def test_plans_accounts_and_credit(console):
    terms = {"log_retention_days": 7, "max_line_bytes": 1024, "max_followers": 2, "max_destinations": 1}
    assert console.post("/settings/new-plan", {"name": "team", **terms}).status_code == 302
    assert console.post("/settings/new-plan", {"name": "team", **terms}).status_code == 400
    assert console.post("/settings/plans/team", terms | {"log_retention_days": 0}).status_code == 400
    console.post("/settings/plans/team", terms | {"log_usd_per_gb_month": "0.015"})
    assert Plan.objects.get(name="team").log_usd_per_gb_month == Decimal("0.015")

    page = console.post("/settings/accounts/new", {"name": "Acme", "plan": "free"}).url
    console.post(page, {"name": "Acme", "plan": "team"})
    console.post(f"{page}/credit", {"amount_usd": "12.50"})
    assert console.post(f"{page}/credit", {"amount_usd": "-1"}).status_code == 400
    account = Account.objects.get(name="Acme")
    assert (account.plan_id, account.balance_usd) == ("team", Decimal("12.5"))
    assert console.get(f"{page}?month=never").status_code == 400


def test_an_apps_settings_reach_the_api(console, member, app):
    form = {
        "log_output": "on",
        "request_sample_rate": "0.25",
        "trace_sample_rate": "0",
        "log_retention_days": 3,
    }
    assert console.post(f"/apps/{app.id}/settings", form | {"request_sample_rate": "nan"}).status_code == 400
    assert console.post(f"/apps/{app.id}/settings", form).status_code == 302
    logs = member.get("/v1/apps/api").json()["logs"]
    assert (logs["output"], logs["keep"], logs["retention_days"]) == (True, False, 3)
    assert logs["requests"] == {"sample_rate": 0.25, "keep_errors": False}


def test_an_app_is_made_and_deleted(console, project):
    assert console.post("/apps/new", {"project": project.id, "name": "no spaces"}).status_code == 400
    page = console.post("/apps/new", {"project": project.id, "name": "web"}).url
    console.post(f"{page}/delete", {"name": "web"})
    assert audited("app.created") == ["admin"]
    assert not App.objects.exists()


def test_a_new_operator_is_read_only_until_promoted(console):
    password = console.post("/settings/operators/new", {"username": "ada"}).context["secret"]
    ada, page = Client(), f"/settings/operators/{User.objects.get(username='ada').id}"
    ada.post("/login", {"username": "ada", "password": password})
    assert ada.get("/admin/core/auditentry/").status_code == 200
    assert ada.get("/admin/auth/user/").status_code == 403
    assert ada.post("/projects/new", {"name": "x"}).status_code == 403
    console.post(f"{page}/role", {"becomes": "administrator"})
    assert ada.post("/projects/new", {"name": "x"}).status_code == 302
    console.post(f"{page}/password")
    assert ada.get("/").status_code == 302
    console.post(f"{page}/remove")
    assert not User.objects.filter(username="ada").exists()


@pytest.mark.parametrize("name", ["ADMIN", "core-key"])
def test_no_operator_can_pass_for_another(console, name):
    assert console.post("/settings/operators/new", {"username": name}).status_code == 400


@pytest.mark.parametrize("action", ["role", "password", "remove"])
def test_there_is_always_a_way_in(console, action):
    admin = User.objects.get(username="admin")
    assert console.post(f"/settings/operators/{admin.id}/{action}").status_code == 409


def test_even_a_read_only_operator_changes_their_own_password(install, client):
    client.force_login(User.objects.create_user("ada", password="the old one"))
    form = {"old_password": "the old one", "new_password1": "the new one", "new_password2": "the new one"}
    assert client.post("/password", form | {"old_password": "wrong"}).status_code == 400
    assert client.post("/password", form, follow=True).redirect_chain == [("/", 302)]
    assert User.objects.get(username="ada").check_password("the new one")
