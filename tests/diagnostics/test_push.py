import json
import queue
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.needs import eventually, free_port, missing, program
from tests.support.receiver import Receiver
from tests.support.stack import SANDSCOPE

HERE = Path(__file__).parent
# Longer than Redis clients wait for an answer by default.
IDLE_SECONDS = 7


class Listener:
    """npm's socket.io-client."""

    def __init__(self, token, transports, ports):
        if not (HERE.parent / "node_modules/socket.io-client").exists():
            missing("`npm install --prefix tests`")
        command = [program("node"), HERE / "listen.cjs", token, transports, *map(str, ports)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.lines = queue.Queue()
        threading.Thread(target=lambda: [*map(self.lines.put, self.process.stdout)], daemon=True).start()

    def next(self, timeout=60):
        return json.loads(self.lines.get(timeout=timeout))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def ports(stack):
    """The stack's web process, and a second one."""
    port = free_port()
    second = subprocess.Popen([SANDSCOPE, "web", "--port", str(port)], env=stack.env, cwd=stack.folder)

    def answers():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx.TransportError:
            return False

    try:
        eventually(answers)
        yield stack.port, port
    finally:
        second.terminate()
        second.wait(60)


def observe(client, outcome):
    return client.post(
        "/api/network/observations", json={"provider": "a", "host": "h", "outcome": outcome}
    ).json()


def revoke_newest_key(stack, member):
    keys = f"/core/v1/projects/{member.project['id']}/keys"
    stack.core.delete(f"{keys}/{stack.core.get(keys).json()['data'][0]['id']}").raise_for_status()


def test_socket_io_on_every_transport_across_processes(stack, ports):
    member, stranger = stack.member(), stack.member()
    reader = stack.member(member.project["name"], ["read"])
    # Neither this nor the present state is sent to a new connection.
    observe(member, "failed")
    with ExitStack() as opened:
        transports = ["polling", "websocket", "polling,websocket"]
        listeners = [opened.enter_context(Listener(reader.secret, one, ports[::-1])) for one in transports]
        assert [listener.next() for listener in listeners] == [["connect"]] * 3
        observe(stranger, "failed")
        with pytest.raises(queue.Empty):
            listeners[0].next(IDLE_SECONDS)
        for outcome in ("ok", "stalled"):
            snapshot = observe(member, outcome)
            assert [listener.next() for listener in listeners] == [
                ["health", snapshot, transport] for transport in ("polling", "websocket", "websocket")
            ]
        revoke_newest_key(stack, member)
        assert [listener.next(15) for listener in listeners] == [["disconnect", "io server disconnect"]] * 3


def test_socket_io_refuses_a_key_that_may_not_read(stack):
    for token, transports in (("wrong", "polling"), (stack.member(scopes=["write"]).secret, "websocket")):
        with Listener(token, transports, [stack.port]) as listener:
            assert listener.next() == ["refused", "unauthorized"]


def test_the_plain_websocket(stack, ports):
    member = stack.member()
    reader = stack.member(member.project["name"], ["read"])
    url = f"ws://127.0.0.1:{ports[1]}/api/network/events"
    header = {"X-Agent-Service-Token": member.secret}
    with connect(url, additional_headers=header) as staying, connect(url) as revoked, connect(url) as wrong:
        revoked.send(json.dumps({"token": reader.secret}))
        wrong.send("hello")
        assert [json.loads(one.recv(60))["event"] for one in (staying, revoked)] == ["ready", "ready"]
        revoke_newest_key(stack, member)
        for one in (revoked, wrong):
            with pytest.raises(ConnectionClosed, match="4401"):
                one.recv(15)
        snapshot = observe(member, "failed")
        assert json.loads(staying.recv(60)) == {"event": "network:health", "data": snapshot}


def test_the_worker_probes_a_provider_back_to_health(stack):
    member = stack.member()
    with Receiver() as provider:
        member.put("/api/network/providers/a", json={"url": provider.url}).raise_for_status()
        assert observe(member, "failed")["status"] == "degraded"
        eventually(lambda: member.get("/api/network/health").json()["reason"] == "probe_ok")
    assert member.delete("/api/network/providers/a").status_code == 204
