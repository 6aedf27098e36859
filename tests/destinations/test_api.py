import pytest
from cryptography.fernet import Fernet
from django.core.management import CommandError, call_command

from core import projects
from core.audit import SYSTEM
from core.models import Account
from destinations.checks import check_settings
from destinations.models import Destination
from tests.conftest import key_client
from tests.destinations.conftest import SECRET, Collector, export, status, write
from tests.support.needs import free_port


def test_creation_sends_one_record_of_each_signal(member, collector, second):
    given = {
        "name": "grafana",
        "endpoint": f"{collector.url}/otlp/?a=1",
        "traces_endpoint": f"{second.url}/traces",
    }
    response = member.post("/v1/destinations", given | {"headers": {"Authorization": SECRET}})
    assert response.status_code == 201
    assert [call.path for call in collector.calls] == ["/otlp/v1/logs?a=1", "/otlp/v1/metrics?a=1"]
    assert len(next(collector.requests("logs")).resource_logs[0].scope_logs[0].log_records) == 1
    assert len(next(collector.requests("metrics")).resource_metrics[0].scope_metrics[0].metrics) == 1
    assert len(next(second.requests("traces")).resource_spans[0].scope_spans[0].spans) == 1
    assert (second.calls[0].headers["Authorization"], second.calls[0].headers["Content-Encoding"]) == (
        SECRET,
        "gzip",
    )
    created = response.json()
    defaults = {
        "apps": "all",
        "kinds": ["output", "requests", "platform"],
        "protocol": "http/protobuf",
        "temporality": "cumulative",
    }
    assert defaults.items() <= created.items()
    assert created["status"]["state"] == "ok"
    assert created["status"]["today"] == {"sent": {"logs": 0, "metrics": 0, "traces": 0}, "not_sent": {}}
    assert member.get("/v1/destinations").json() == {"data": [created], "has_more": False}
    assert SECRET not in response.content.decode() + str(list(Destination.objects.values()))


@pytest.mark.parametrize("answer", [401, 503, 307, None])
def test_a_failed_test_stores_nothing(member, collector, answer):
    collector.answer = lambda call: answer if call.path.endswith("traces") else 200
    response = member.post("/v1/destinations", {"name": "sink", "endpoint": collector.url})
    assert (response.status_code, response.json()["error"]["code"]) == (422, "connection_failed")
    assert not Destination.objects.exists()


def test_a_private_address_is_refused_by_default(member, collector, settings):
    settings.OUTBOUND_ALLOW = []
    with Collector() as unasked:
        response = member.post("/v1/destinations", {"name": "sink", "endpoint": unasked.url})
    assert (response.status_code, unasked.calls) == (422, [])
    assert "SANDSCOPE_OUTBOUND_ALLOW" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"name": "a/b"}, "name"),
        ({"endpoint": "grpc://127.0.0.1"}, "endpoint"),
        ({"endpoint": None}, "endpoint"),
        ({"protocol": "grpc"}, "protocol"),
        ({"signals": []}, "signals"),
        ({"kinds": []}, "kinds"),
        ({"apps": "api"}, "apps"),
        ({"headers": {"X-Key": "topsecret\r\nX-Other: 1"}}, "headers"),
        ({"headers": {"Bearer topsecret": ""}}, "headers"),
        ({"headers": {"Host": "topsecret"}}, "headers"),
        ({"signal": ["logs"]}, "signal"),
    ],
)
def test_bad_input_names_its_field(member, collector, fields, param):
    response = member.post("/v1/destinations", {"name": "sink", "endpoint": collector.url} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert b"topsecret" not in response.content


def test_changes_need_the_admin_scope_and_stay_in_the_project(create, project, member, outsider):
    create()
    writer = key_client(project, ["read", "write"])
    changes = [("patch", ""), ("delete", ""), ("post", "/test"), ("post", "/replay")]
    for client, refusal in ((writer, 403), (outsider, 404)):
        for method, path in changes:
            assert getattr(client, method)(f"/v1/destinations/sink{path}", {}).status_code == refusal
    assert writer.post("/v1/destinations", {}).status_code == 403
    assert writer.get("/v1/destinations/sink").status_code == 200
    assert outsider.get("/v1/destinations").json()["data"] == []
    assert member.post("/v1/destinations/sink/test").json() == {"ok": True, "signals": {"logs": 200}}
    assert member.delete("/v1/destinations/sink").status_code == 204
    actions = {entry["action"] for entry in member.get("/v1/audit").json()["data"]}
    assert {"destination.created", "destination.tested", "destination.removed"} <= actions


def test_names_are_unique_and_the_plans_limit_covers_the_account(create, project, member, collector):
    create()
    given = {"name": "sink", "endpoint": collector.url}
    assert member.post("/v1/destinations", given).json()["error"]["code"] == "conflict"
    Account.objects.filter(id=project.account_id).update(plan="free")
    sibling = key_client(projects.create_project("sibling", account=project.account, actor=SYSTEM))
    assert sibling.post("/v1/destinations", given).json()["error"]["code"] == "limit_reached"


def test_another_host_gets_no_stored_header(create, member, app, collector, second):
    create()
    assert member.patch("/v1/destinations/sink", {"endpoint": f"{collector.url}/other"}).json()[
        "header_names"
    ]
    assert (
        member.patch("/v1/destinations/sink", {"logs_endpoint": f"{second.url}/logs"}).json()["header_names"]
        == []
    )
    write(app, "one")
    export()
    assert second.messages == ["one"]
    assert not any(call.headers["Authorization"] for call in second.calls)
    member.patch("/v1/destinations/sink", {"logs_endpoint": None, "headers": {"X-Key": "new"}})
    assert collector.calls[-1].headers["X-Key"] == "new"


def test_a_new_endpoint_is_not_connected_until_it_answers(create, member, app):
    create()
    port = free_port()
    changed = member.patch("/v1/destinations/sink", {"endpoint": f"http://127.0.0.1:{port}"}).json()
    assert changed["status"]["state"] == "not_connected"
    assert "refused" in changed["status"]["last_error"]
    assert member.post("/v1/destinations/sink/test").status_code == 422
    with Collector(port):
        write(app, "one")
        export()
    assert status(member)["state"] == "ok"


@pytest.mark.parametrize("echo", [SECRET, SECRET.split()[1][:14], SECRET.replace("=", "%3D").upper()])
def test_an_error_that_echoes_a_header_is_withheld(create, member, app, collector, echo, caplog):
    create()
    collector.answer = lambda call: (401, {"Content-Type": "text/plain"}, f"bad token {echo}".encode())
    write(app, "one")
    export()
    shown = [
        member.post("/v1/destinations/sink/test"),
        member.get("/v1/destinations"),
        member.get("/v1/events"),
    ]
    assert all(b"401" in response.content for response in shown)
    assert "c2vjcm" not in (str([response.content for response in shown]) + caplog.text).lower()


def test_a_fault_of_ours_is_a_server_error_that_quotes_nothing(create, member, monkeypatch):
    def fail(destination):
        raise RuntimeError(SECRET)

    create()
    monkeypatch.setattr("destinations.status.describe", fail)
    response = member.get("/v1/destinations/sink")
    assert (response.status_code, response.json()["error"]["type"]) == (500, "server_error")
    assert SECRET not in response.text


def test_the_key_can_be_rotated(create, member, collector, settings):
    create()
    old, new = settings.ENCRYPTION_KEYS[0], Fernet.generate_key().decode()
    settings.ENCRYPTION_KEYS = [new]
    assert "SANDSCOPE_ENCRYPTION_KEYS" in member.post("/v1/destinations/sink/test").json()["error"]["message"]
    with pytest.raises(CommandError, match="acme/sink"):
        call_command("rotate_secrets")
    settings.ENCRYPTION_KEYS = [new, old]
    call_command("rotate_secrets")
    settings.ENCRYPTION_KEYS = [new]
    assert member.post("/v1/destinations/sink/test").status_code == 200
    assert collector.calls[-1].headers["Authorization"] == SECRET


def test_bad_settings_are_named_at_start(settings):
    assert check_settings() == []
    settings.OUTBOUND_ALLOW, settings.ENCRYPTION_KEYS = ["localhost"], ["short"]
    assert [problem.id for problem in check_settings()] == ["destinations.E001", "destinations.E002"]
