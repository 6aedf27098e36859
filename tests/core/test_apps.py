import pytest

LIFECYCLE = {"idle_seconds": 60, "template": {"image": "web", "env": {"TOKEN": "hush"}, "port": 80}}


def test_a_new_app_has_safe_defaults(member):
    made = member.post("/v1/apps", {"name": "web"})
    assert made.status_code == 201
    assert made.json()["logs"] == {
        "output": True,
        "keep": True,
        "mask_secrets": True,
        "agent_content": False,
        "retention_days": None,
        "requests": {"sample_rate": 1.0, "keep_errors": True},
    }
    assert made.json()["traces"] == {"sample_rate": 0.0, "trust_incoming": False}
    assert member.post("/v1/apps", {"name": "web"}).status_code == 409


def test_a_patch_leaves_other_settings_alone(member, app):
    member.patch("/v1/apps/api", {"logs": {"keep": False, "requests": {"keep_errors": False}}})
    changed = member.patch("/v1/apps/api", {"logs": {"requests": {"sample_rate": 0.5}}}).json()["logs"]
    assert (changed["keep"], changed["requests"]) == (False, {"sample_rate": 0.5, "keep_errors": False})


@pytest.mark.parametrize(
    "body, param",
    [
        ({"traces": {"sample_rate": 1.5}}, "traces.sample_rate"),
        ({"traces": {"sample_rate": "NaN"}}, "traces.sample_rate"),
        ({"logs": {"kep": False}}, "logs.kep"),
        ({"logs": None}, "logs"),
        ({"hosts": ["a.example"]}, "hosts"),
        ({"lifecycle": LIFECYCLE}, "lifecycle"),
    ],
)
def test_a_bad_setting_is_named(member, app, body, param):
    refused = member.patch("/v1/apps/api", body)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, param)


def test_only_the_operator_sees_a_lifecycle(operator, member, project, app):
    changed = operator.patch(f"/core/v1/projects/{project.id}/apps/api", {"lifecycle": LIFECYCLE})
    assert changed.json()["lifecycle"]["template"]["env"] == {"TOKEN": "hush"}
    assert "hush" not in member.get("/v1/apps/api").text


def test_a_template_has_no_mounts(operator, project, app):
    lifecycle = {"idle_seconds": 1, "template": {"image": "web", "port": 80, "mounts": ["/:/host"]}}
    refused = operator.patch(f"/core/v1/projects/{project.id}/apps/api", {"lifecycle": lifecycle})
    assert refused.json()["error"]["param"] == "lifecycle.template.mounts"


def test_a_host_belongs_to_one_app(operator, member, project, app):
    apps = f"/core/v1/projects/{project.id}/apps"
    member.post("/v1/apps", {"name": "web"})
    assert operator.patch(f"{apps}/api", {"hosts": ["Shop.Example."]}).json()["hosts"] == ["shop.example"]
    assert operator.patch(f"{apps}/web", {"hosts": ["shop.example"]}).status_code == 409


def test_instances_are_registered_by_address(operator, project, app):
    instances = f"/core/v1/projects/{project.id}/apps/api/instances"
    assert operator.post(instances, {"address": "http://web"}).json()["error"]["param"] == "address"
    made = operator.post(instances, {"address": "127.0.0.1:8080", "version": "v1"}).json()
    assert operator.get(instances).json()["data"] == [made]
    assert operator.delete(f"{instances}/{made['id']}").status_code == 204
    assert operator.get(f"{instances}/{made['id']}").status_code == 404


def test_scopes_and_projects_are_kept_apart(reader, outsider, app):
    assert reader.get("/v1/apps/api").status_code == 200
    assert reader.patch("/v1/apps/api", {}).status_code == 403
    assert outsider.get("/v1/apps/api").status_code == 404
