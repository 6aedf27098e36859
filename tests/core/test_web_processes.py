"""`sandscope web` in several processes."""

import socket
import subprocess
from contextlib import ExitStack

import httpx
import psutil
import pytest

from core.stack.roles import Address, sandscope
from tests.core.test_up import gone
from tests.support.needs import eventually, free_port


@pytest.fixture
def web(stack):
    address = Address("127.0.0.1", free_port())
    process = psutil.Popen(sandscope("web", "--port", address.port, "--processes", 2), env=stack.env)
    try:
        eventually(address.accepts)
        assert httpx.get(f"{address.url}/health", timeout=30).status_code == 200
        yield process, address
    finally:
        if process.poll() is None:
            process.terminate()
        process.wait(30)


def clients_of(process, address):
    return sum(
        held.laddr.port == address.port and held.status == psutil.CONN_ESTABLISHED
        for held in process.net_connections("tcp")
    )


def test_connections_are_dealt_evenly(web):
    process, address = web
    with ExitStack() as held:
        for _ in range(4):
            held.enter_context(socket.create_connection((address.host, address.port)))
        eventually(lambda: [clients_of(one, address) for one in process.children()] == [2, 2])
        assert clients_of(process, address) == 0


def test_a_burst_of_connections_waits_for_a_stalled_process(web):
    process, address = web
    for one in process.children():
        one.suspend()
    with ExitStack() as held:
        clients = [
            held.enter_context(socket.create_connection((address.host, address.port), 30)) for _ in range(800)
        ]
        for one in process.children():
            one.resume()
        for client in clients:
            client.sendall(b"GET /v1/apps/none/such HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.1 404"


def test_a_process_that_dies_is_replaced(web):
    process, address = web
    victim, survivor = process.children()
    victim.kill()
    eventually(lambda: victim not in process.children() and len(process.children()) == 2)
    assert [httpx.get(f"{address.url}/health", timeout=30).status_code for _ in range(4)] == [200] * 4
    assert survivor in process.children()
    shares = [core for one in process.children() for core in one.cpu_affinity()]
    assert sorted(shares) == process.cpu_affinity() or len(process.cpu_affinity()) == 1


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_none_outlives_the_first(web, end):
    process, address = web
    family = process.children()
    getattr(process, end)()
    process.wait(30)
    assert not address.accepts()
    eventually(lambda: gone(family))


def test_a_port_in_use_gets_one_sentence(stack):
    refused = subprocess.run(
        sandscope("web", "--port", stack.port), env=stack.env, capture_output=True, text=True
    )
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "already in use" in refused.stderr
