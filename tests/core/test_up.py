"""`sandscope up`, as a process."""

import re
import signal
import socket
import stat
import subprocess

import httpx
import psutil
import pytest

from tests.support.needs import eventually, free_port
from tests.support.stack import SANDSCOPE, Stack


def sandscope(stack, *arguments, **env):
    return subprocess.run([SANDSCOPE, *arguments], env=stack.env | env, capture_output=True, text=True)


def signs_in(stack, password):
    with httpx.Client(base_url=stack.url, timeout=60) as browser:
        token = browser.get("/login").cookies["sandscope_csrf"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": token}
        return browser.post("/login", data=form).status_code == 302


def gone(processes):
    return not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    """A first start with nothing set and no Docker, from a folder that holds a `console.py`."""
    folder = tmp_path_factory.mktemp("new comer") / ("deep" * 20)
    folder.mkdir()
    (folder / "console.py").write_text("raise SystemExit('shadowed')")
    unset = {"SANDSCOPE_CORE_KEY": "", "SANDSCOPE_ADMIN_PASSWORD": ""}
    with Stack(folder, DOCKER_HOST=f"unix://{folder.parent}/none.sock", **unset) as stack:
        eventually(lambda: "Ctrl-C" in stack.output)
        stack.secrets = folder / "data" / "secrets"
        stack.core = stack.client((stack.secrets / "core_key").read_text().strip())
        yield stack


def test_it_says_how_to_sign_in_and_prints_no_secret(newcomer):
    assert f"ready at {newcomer.url}" in newcomer.output
    assert "Docker is not available" in newcomer.output
    for name in ("admin_password", "core_key"):
        assert str(newcomer.secrets / name) in newcomer.output
    for file in newcomer.secrets.iterdir():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert file.read_text().strip() not in newcomer.output
    assert signs_in(newcomer, (newcomer.secrets / "admin_password").read_text().strip())


def test_without_docker_it_watches_the_machine(newcomer):
    (node,) = newcomer.core.get("/core/v1/sandbox/nodes").json()["data"]
    assert (node["online"], node["diagnostic"]) == (True, "docker_unavailable")
    assert node["available_memory_bytes"] > 0


def test_it_listens_on_one_loopback_port(newcomer):
    family = psutil.Process(newcomer.process.pid).children(recursive=True)
    sockets = [found for child in family for found in child.net_connections("tcp")]
    assert {tuple(s.laddr) for s in sockets if s.status == "LISTEN"} == {("127.0.0.1", newcomer.port)}


def test_a_second_up_on_the_same_data_says_so(newcomer):
    refused = sandscope(newcomer, "up", "--port", str(free_port()))
    assert refused.returncode == 1
    assert re.fullmatch(r"Error: Sandscope is already running on .*SANDSCOPE_DATA_DIR.*\n", refused.stderr)
    assert newcomer.healthy()


def test_a_port_in_use_says_so(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = sandscope(Stack(tmp_path), "up", "--port", str(port))
    assert refused.stderr == f"Error: Port {port} is already in use: choose another with --port.\n"


def test_a_bad_setting_says_so(tmp_path):
    refused = sandscope(Stack(tmp_path), "web", SANDSCOPE_SAMPLE_INTERVAL="0")
    assert re.fullmatch(r"Error: Set SANDSCOPE_SAMPLE_INTERVAL .*\n", refused.stderr)


def test_a_body_over_the_limit_is_refused_unread(newcomer):
    with socket.create_connection(("127.0.0.1", newcomer.port)) as client:
        client.sendall(b"POST /v1/apps HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 413")


def test_a_child_that_dies_is_restarted(newcomer):
    for role in ("web", "postgres", "redis"):
        newcomer.child(role).kill()
    eventually(lambda: newcomer.output.count("restarting it") >= 3)
    eventually(newcomer.healthy)
    assert newcomer.core.get("/core/v1/projects").json()["data"][0]["name"] == "default"


def test_ctrl_c_leaves_nothing_and_a_password_can_be_reset_meanwhile(newcomer):
    old = (newcomer.secrets / "admin_password").read_text().strip()
    family = psutil.Process(newcomer.process.pid).children(recursive=True)
    newcomer.process.send_signal(signal.SIGINT)
    assert newcomer.process.wait(60) == 0
    assert gone(family)

    new = sandscope(newcomer, "reset-password").stdout.split()[-1]
    newcomer.start()
    assert signs_in(newcomer, new)
    assert not signs_in(newcomer, old)


def test_children_end_even_when_it_is_killed(newcomer):
    family = psutil.Process(newcomer.process.pid).children(recursive=True)
    newcomer.process.kill()
    assert eventually(lambda: gone(family))
