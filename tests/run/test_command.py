"""`sandscope run` as a process."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from telemetry.run import upload
from telemetry.run.access import Access
from tests.support.needs import eventually, free_port
from tests.support.receiver import Receiver
from tests.support.stack import CORE_KEY, SANDSCOPE

SHOW_ENVIRONMENT = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


@pytest.fixture(scope="module")
def owner(stack):
    return stack.member("default")


def run(stack, *arguments, input=b"", **env):
    return subprocess.run(
        [SANDSCOPE, "run", *arguments], env=stack.env | env, input=input, capture_output=True
    )


def session_of(stack, client, name):
    path = f"/core/v1/projects/{client.project['id']}/sessions"
    listed = stack.core.get(path, params={"limit": 100}).json()["data"]
    return next((f"{path}/{row['id']}" for row in listed if row["name"] == name), None)


def output(stack, client, name):
    id = session_of(stack, client, name).rpartition("/")[2]
    response = client.get(f"/v1/sandboxes/{id}/exec/exe-start/output", params={"limit": 100_000})
    return [(line["stream"], line["message"]) for line in map(json.loads, response.text.splitlines())]


def allocation(stack, client, name):
    return stack.core.get(f"{session_of(stack, client, name)}/allocations").json()["data"][0]


def test_input_output_and_exit_code_pass_through_and_are_kept(stack, owner):
    done = run(
        stack, "--name", "through", "--", "sh", "-c", "cat; echo oops >&2; exit 3", input=b"a\r\nb\xff"
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, b"a\r\nb\xff", b"oops\n")
    assert sorted(output(stack, owner, "through")) == [
        ("stderr", "oops"),
        ("stdout", "a"),
        ("stdout", "b\ufffd"),
    ]
    assert allocation(stack, owner, "through")["state"] == "released"


def test_anyone_else_uses_a_project_key(stack, tmp_path):
    member = stack.member()
    elsewhere = {"SANDSCOPE_DATA_DIR": str(tmp_path / "none"), "GLAC_URL": stack.url}
    done = run(stack, "seq", "50000", **elsewhere, GLAC_API_KEY=member.secret)
    assert [text for _, text in output(stack, member, "seq")] == done.stdout.decode().split()
    assert b"GLAC_API_KEY" in run(stack, "true", **elsewhere).stderr
    assert not (tmp_path / "none").exists()


def test_the_command_gets_a_token_and_no_other_secret(stack):
    member = stack.member()
    done = run(stack, *SHOW_ENVIRONMENT, GLAC_API_KEY=member.secret, OTEL_RESOURCE_ATTRIBUTES="team=a")
    given = json.loads(done.stdout)
    for secret in (member.secret, CORE_KEY, stack.env["SANDSCOPE_ADMIN_PASSWORD"]):
        assert secret not in done.stdout.decode()
    assert given["OTEL_EXPORTER_OTLP_ENDPOINT"] == stack.url
    assert given["OTEL_EXPORTER_OTLP_HEADERS"] == f"Authorization=Bearer {given['GLAC_API_KEY']}"
    assert given["OTEL_RESOURCE_ATTRIBUTES"] == f"team=a,sandscope.session={given['SANDSCOPE_SESSION']}"
    assert (given["CLAUDE_CODE_ENABLE_TELEMETRY"], given["OTEL_LOGS_EXPORTER"]) == ("1", "otlp")


def test_the_users_own_exporter_is_left_alone(stack):
    given = json.loads(run(stack, *SHOW_ENVIRONMENT, OTEL_EXPORTER_OTLP_LOGS_TIMEOUT="5").stdout)
    assert [name for name in given if name.startswith("OTEL_")] == ["OTEL_EXPORTER_OTLP_LOGS_TIMEOUT"]


def test_the_opentelemetry_sdk_needs_no_setting(stack, owner):
    script = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
with provider.get_tracer("test").start_as_current_span("thinking") as span:
    print(f"{span.get_span_context().trace_id:032x}")
"""
    trace_id = run(stack, sys.executable, "-c", script).stdout.decode().strip()
    assert "thinking" in owner.get(f"/v1/traces/{trace_id}").text


def test_the_tree_is_measured_and_a_signal_is_passed_on(stack, owner):
    hog = f"{sys.executable} -c \"import sys; held = b'x' * 80_000_000; sys.stdin.read()\"; true"
    command = [SANDSCOPE, "run", "--name", "tree", "sh", "-c", hog]
    with subprocess.Popen(
        command, env=stack.env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as running:
        path = eventually(lambda: session_of(stack, owner, "tree")) + "/runtime-observation"
        eventually(lambda: (stack.core.get(path).json()["memory"] or {"usage_bytes": 0})["usage_bytes"] > 8e7)
        assert stack.core.get(path).json()["provider_type"] == "process"
        running.terminate()
        assert running.wait(60) == 128 + signal.SIGTERM
    assert stack.core.get(path).json()["reason"] == "runtime_not_running"


@pytest.mark.parametrize("record", [False, True])
def test_a_terminal_is_stored_only_when_recorded(stack, owner, record):
    name, (master, slave) = f"terminal-{record}", pty.openpty()
    script = 'test -t 0 && test -t 1 && echo ready && read -r word && echo "got $word"'
    command = [SANDSCOPE, "run", "--name", name, *["--record"] * record, "sh", "-c", script]
    running = subprocess.Popen(command, env=stack.env, stdin=slave, stdout=slave, stderr=slave)
    os.close(slave)
    screen = b""
    with suppress(OSError), os.fdopen(master, "r+b", buffering=0) as terminal:
        while b"ready" not in screen:
            screen += terminal.read(1024)
        terminal.write(b"yes\r")
        while more := terminal.read(1024):
            screen += more
    assert (running.wait(60), screen) == (0, b"ready\r\nyes\r\ngot yes\r\n")
    assert [text for _, text in output(stack, owner, name)] == ["ready", "yes", "got yes"] * record


def test_a_closed_pipe_ends_the_command(stack):
    with subprocess.Popen(
        [SANDSCOPE, "run", "seq", "99999999"], env=stack.env, stdout=subprocess.PIPE
    ) as running:
        assert running.stdout.readline() == b"1\n"
        running.stdout.close()
        assert running.wait(60) == 128 + signal.SIGPIPE


def test_two_streams_into_one_file_keep_their_order(stack):
    command = [SANDSCOPE, "run", "sh", "-c", "for i in 1 2 3; do echo o$i; echo e$i >&2; done"]
    assert (
        subprocess.check_output(command, env=stack.env, stderr=subprocess.STDOUT)
        == b"o1\ne1\no2\ne2\no3\ne3\n"
    )


def test_a_run_inside_a_run_has_its_own_session(stack, owner):
    done = run(stack, SANDSCOPE, "run", "--name", "inner", *SHOW_ENVIRONMENT)
    inner = session_of(stack, owner, "inner").rpartition("/")[2]
    assert json.loads(done.stdout)["OTEL_RESOURCE_ATTRIBUTES"] == f"sandscope.session={inner}"


def test_an_unknown_command(stack):
    done = run(stack, "no-such-program")
    assert (done.returncode, done.stderr) == (127, b"sandscope run: no-such-program: command not found\n")


def test_with_core_down_the_command_still_runs(tmp_path):
    env = {
        "SANDSCOPE_DATA_DIR": str(tmp_path),
        "GLAC_URL": f"http://127.0.0.1:{free_port()}",
        "GLAC_API_KEY": "k",
    }
    command = [SANDSCOPE, "run", "sh", "-c", "echo key=$GLAC_API_KEY; exit 7"]
    done = subprocess.run(
        command, env=os.environ | env | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True
    )
    assert (done.returncode, done.stdout) == (7, b"key=\n")
    assert b"the command is not watched" in done.stderr
    assert b" django" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, XDG_DATA_HOME is not the platform's rule.")
def test_the_data_directory_is_the_platforms_by_default(tmp_path):
    env = {"SANDSCOPE_DATA_DIR": "", "GLAC_API_KEY": "", "XDG_DATA_HOME": str(tmp_path)}
    done = subprocess.run([SANDSCOPE, "run", "true"], env=os.environ | env, capture_output=True, text=True)
    assert f"can be read in {tmp_path / 'sandscope'}." in done.stderr


def test_an_outage_costs_only_what_overflows(monkeypatch):
    monkeypatch.setattr(upload, "MAX_WAITING_BYTES", 1000)
    with Receiver() as core:
        core.answer = lambda call: 503
        uploader = upload.Uploader(Access(core.url, "token"), "id")
        for number in range(100):
            uploader.feed("stdout", b"%d\n" % number)
        core.answer = lambda call: (200, {}, b"{}")
        assert uploader.finish() == ""
        taken = [call for call in core.calls if call.status == 200]
        assert taken[0].headers["Idempotency-Key"] == core.calls[0].headers["Idempotency-Key"]
    *kept, gap = [json.loads(line) for call in taken for line in call.body.splitlines()]
    assert [line["message"] for line in kept] == [str(number) for number in range(len(kept))]
    assert (gap["event"], gap["lines"]) == ("logs.gap", 100 - len(kept))
