import uuid

import pytest

from core.models import AuditEntry, Key, Session
from tests.conftest import client_with


def test_a_project_gets_an_account_and_a_unique_name(operator):
    made = operator.post("/core/v1/projects", {"name": "shop"})
    assert made.status_code == 201
    assert operator.get(f"/core/v1/accounts/{made.data['account_id']}").data["plan"] == "unmetered"
    assert operator.get(f"/core/v1/projects/{made.data['id']}").data == made.data

    again = operator.post("/core/v1/projects", {"name": "shop"})
    assert again.status_code == 409
    assert again.json()["error"] == {
        "message": "A project with this name exists.",
        "type": "conflict_error",
        "code": "conflict",
        "param": "name",
    }


def test_a_key_is_shown_once_stored_hashed_and_can_be_revoked(operator, project):
    keys = f"/core/v1/projects/{project.id}/keys"
    issued = operator.post(keys, {"name": "ci", "scopes": ["read"]}).json()
    holder = client_with(issued["key"])
    assert issued["user_id"] == "owner"
    assert issued["key"] not in operator.get(keys).text + str(list(Key.objects.values()))
    assert holder.get("/v1/apps").status_code == 200

    assert operator.delete(f"{keys}/{issued['id']}").status_code == 204
    assert holder.get("/v1/apps").status_code == 401
    assert operator.get(keys).json() == {"data": [], "has_more": False}


def test_deleting_a_project_purges_its_data_but_not_its_audit(operator, project, member, session, app):
    assert operator.delete(f"/core/v1/projects/{project.id}").status_code == 204
    assert member.get("/v1/apps").status_code == 401
    assert not Session.objects.exists()
    assert AuditEntry.objects.filter(project_id=project.id, action="project.deleted").exists()
    assert operator.post("/core/v1/projects", {"name": project.name}).status_code == 201


def test_the_default_project_stays(operator):
    (default,) = operator.get("/core/v1/projects").json()["data"]
    assert default["name"] == "default"
    assert operator.delete(f"/core/v1/projects/{default['id']}").status_code == 409


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_hold_each_object_once_when_creation_times_are_equal(operator, project, order):
    path = f"/core/v1/projects/{project.id}/sessions"
    made = {operator.post(path, {"mode": "none"}).json()["id"] for _ in range(5)}
    Session.objects.update(created_at=project.created_at)
    seen, query = [], {"limit": 2, "order": order}
    for has_more in (True, True, False):
        page = operator.get(path, query).json()
        assert page["has_more"] is has_more
        seen += [row["id"] for row in page["data"]]
        query["after"] = seen[-1]
    assert seen == sorted(made, reverse=order == "desc")
    assert operator.get(path, {"after": uuid.uuid4()}).status_code == 404


def test_an_operator_credits_a_balance_and_the_project_sees_its_limits(operator, project, member):
    account = f"/core/v1/accounts/{project.account_id}"
    assert operator.patch(account, {"plan": "paid"}).status_code == 200
    for amount in ("0.1", 0.2):
        assert operator.post(f"{account}/credits", {"amount_usd": amount}).status_code == 201
    assert operator.post(f"{account}/credits", {"amount_usd": -1}).status_code == 400

    own = member.get("/v1/account").json()
    assert (own["plan"], own["balance_usd"], own["logs"]["usd_per_gb_month"]) == ("paid", "0.3", "0.02")
    assert member.get("/v1/account/statement").json()["written_off_usd"] == "0"
    assert member.get("/v1/account/statement?month=January").json()["error"]["param"] == "month"


def test_plans_are_data(operator, project, member):
    assert operator.put("/core/v1/plans/team", {"max_followers": 7}).status_code == 201
    assert operator.put("/core/v1/plans/team", {"lines_per_second": 9}).status_code == 200
    operator.patch(f"/core/v1/accounts/{project.account_id}", {"plan": "team"})
    limits = member.get("/v1/account").json()["logs"]
    assert (limits["max_followers"], limits["lines_per_second"]) == (7, 9)
