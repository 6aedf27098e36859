import json
import stat
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.support.needs import eventually
from tests.support.receiver import Receiver
from tests.support.stack import SANDSCOPE

SECRET = "Basic c2VjcmV0=="


def test_destinations_from_creation_to_removal(command, tmp_path):
    (tmp_path / "headers.txt").write_text(f"# Grafana\r\nAuthorization: {SECRET} \r\n\r\n", "utf-8-sig")
    with Receiver() as receiver:
        made = ["grafana", "--endpoint", receiver.url, "--headers", tmp_path / "headers.txt"]
        said = command("destinations", "create", *made).out
        assert receiver.calls[0].headers["Authorization"] == SECRET
        said += command(
            "destinations", "update", "grafana", "--signals", "logs", "--headers", "-", input=b"A=b"
        ).out
        typed = [("Value of X-Key", "hidden\n")]
        said += command.screen("destinations", "update", "grafana", "--header", "X-Key", answers=typed)
        said += command("destinations", "test", "grafana").out
        assert receiver.calls[-1].headers["X-Key"] == "hidden"
        assert "empty" in command("destinations", "update", "grafana", "--headers", "-", code=1).err
        assert command.json("destinations", "update", "grafana", "--no-headers")["header_names"] == []
        receiver.answer = lambda call: 401
        assert "401" in command("destinations", "test", "grafana", code=1).err
    assert command.json("destinations", "get", "grafana")["signals"] == ["logs"]
    assert "grafana" in command("destinations", "ls").out
    assert SECRET not in said and "hidden" not in said
    command("destinations", "rm", "grafana", input=b"n\n", code=1)
    command("destinations", "rm", "grafana", "--yes")
    assert command.json("destinations", "ls") == []


@pytest.mark.parametrize("option", ["--header", "--headers"])
def test_a_headers_value_is_refused_as_an_argument(command, option):
    assert (
        SECRET not in command("destinations", "create", "x", option, f"Authorization: {SECRET}", code=2).err
    )


def test_an_unquoted_header_is_refused_and_not_repeated(command):
    typed = ["--headers", "Authorization:", "Bearer", "hidden"]
    assert "hidden" not in command("destinations", "update", "x", *typed, code=2).err


def test_top_says_where_the_core_key_goes(command):
    assert "set SANDSCOPE_CORE_KEY" in command("top", code=1, SANDSCOPE_CORE_KEY="").err


def test_observe(sdk, holder, command):
    now = datetime.now(UTC).isoformat()
    receipt = {"id": "1", "at": now, "provider": "p", "model": "m", "usage": {"inputTokens": 5}}
    receipt["toolCalls"] = [{"id": "c", "timestamp": now, "toolName": "Read"}]
    sdk.diagnostics.report_run({"id": "run", "agentId": "bot", "startedAt": now, "receipts": [receipt]})
    sdk.diagnostics.report_network(provider="p", host="p.example", outcome="ok")
    sdk.diagnostics.set_input_config("bot", manual=True)

    def observe(kind, *options, **env):
        printed = json.loads(command("observe", kind, *options, **env).out)
        assert printed == {"kind": kind, "instanceId": holder.project["id"], "data": printed["data"]}
        return printed["data"]

    assert observe("network")["status"] == "online"
    assert observe("recent-calls", "--limit", "20")["calls"][0]["toolName"] == "Read"
    assert observe("usage", "--agent-id", "bot", "--timezone", "UTC")["total"]["inputTokens"] == 5
    assert observe("input-config", GLAC_AGENT_ID="bot")["manual"] is True
    assert sdk.diagnostics.usage(model="m")["total"]["inputTokens"] == 5


def test_observe_refuses_bad_input_unsent_and_stops_at_a_strange_handshake(command):
    with Receiver() as page:
        page.answer = lambda call: (200, {}, b"<html>")
        command("observe", "usage", "--since", "yesterday", code=1, GLAC_URL=page.url)
        command("observe", "usage", "--timezone", "Mars/Base", code=1, GLAC_URL=page.url)
        command("observe", "recent-calls", "--limit", "1.5", code=2, GLAC_URL=page.url)
        assert "not JSON" in command("observe", "network", code=1, GLAC_URL=page.url).err
        assert [call.path for call in page.calls] == ["/api/client-handshake"]


def test_login_saves_keys_for_one_server_only(stack, holder, command, tmp_path):
    unset = {"GLAC_URL": "", "GLAC_API_KEY": ""}
    command("login", "--url", stack.url, input=b"wrong\n", code=1, **unset)
    for key in (holder.secret, stack.core.secret):
        assert key not in command.screen(
            "login", "--url", stack.url, answers=[("Key for", f"{key}\n")], **unset
        )
    [saved] = tmp_path.rglob("login.json")
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert command.json("cube", "ls", **unset)[0]["name"] == "api"
    assert command.json("top", **unset)["nodes"][0]["online"]
    with Receiver() as other:
        command("cube", "ls", code=1, GLAC_URL=other.url, GLAC_API_KEY="")
        assert other.calls == []
    command("logout")
    assert not saved.exists()


def test_completion(command):
    assert "_GLAC_COMPLETE" in command("completion", "zsh").out
    asked = {"_GLAC_COMPLETE": "bash_complete", "COMP_WORDS": "glac cube logs a", "COMP_CWORD": "3"}
    assert command(**asked).out == "plain,api\n"


def test_help_loads_no_library_but_click(command):
    imported = command("--help", PYTHONPROFILEIMPORTTIME="1").err
    assert [name for name in ("urllib3", "rich", "msgspec", "mcp", "django") if f" {name}" in imported] == []


def test_top_shows_an_attached_sandbox(stack, admin, holder, command):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as sandbox:
        session = admin.attach(holder.project["id"], "process", str(sandbox.pid), name="[bold]worker")
        view = command.json("top", SANDSCOPE_CORE_KEY=stack.core.secret)
        screen = command.screen(
            "top", answers=[("worker", None)], SANDSCOPE_CORE_KEY=stack.core.secret, LINES="999"
        )
        sandbox.communicate(b"\n")
    [row] = [row for row in view["sessions"] if row["session_id"] == session["id"]]
    assert (row["project"], row["cpu_cores"] >= 0, row["memory_bytes"] > 0) == (
        holder.project["name"],
        True,
        True,
    )
    assert "[bold]worker" in screen


def test_a_sessions_output_end_timeline_and_cost(stack, holder, command):
    subprocess.run(
        [SANDSCOPE, "run", "--name", "job", "sh", "-c", "echo last words; exit 3"], env=command.env
    )
    assert "\tjob\t" in command("session", "ls").out
    assert command("session", "logs", "job").out.endswith(" last words\n")
    assert "cause\texited\nexit code\t3\n" in command("session", "report", "job").out
    assert "ended exited" in command("session", "timeline", "job").out
    assert command("session", "cost", "job").out.startswith("TOTAL\t")
    assert command("cost").out.splitlines()[1].startswith("all, ")
    assert command("waste", "--all-projects", SANDSCOPE_CORE_KEY=stack.core.secret).out.startswith(
        "SESSION\t"
    )


def test_alerts(sdk, holder, command):
    rule = {"name": "Panics", "kind": "log_match", "contains": "panic", "hold_seconds": 0}
    holder.post("/v1/alert-rules", json=rule).raise_for_status()
    assert "Panics\tlog_match" in command("alerts", "--rules").out
    eventually(lambda: sdk.app("api").write("panic") and sdk.reports.alerts(state="firing"))
    assert command("alerts").out.splitlines()[1].split("\t")[::2][:2] == ["firing", "Panics"]
