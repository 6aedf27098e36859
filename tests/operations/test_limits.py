"""Every route that takes a body refuses hostile sizes and nesting, in a web process with little memory."""

import gzip
import re
import resource
import subprocess
from pathlib import Path

import httpx
import pytest

from core.api.reference import document
from core.stack.roles import Address, sandscope
from tests.operations.test_isolation import fill
from tests.support.needs import eventually, free_port

# The cap counts address space, of which Arrow reserves a GiB that it never touches.
MEMORY_CAP_BYTES = 3 * 2**30
PEAK_RESIDENT_BYTES = 600 * 2**20
WRITES = [
    (method, re.sub(r"{(\w+)}", r"<\1>", path[1:]))
    for path, operations in document()["paths"].items()
    for method, operation in operations.items()
    if "requestBody" in operation
]
BODIES = {
    "deep lists": (lambda: b"[" * 10**6 + b"]" * 10**6, {}),
    "deep objects": (lambda: b'{"metadata":' * 10**5 + b"1" + b"}" * 10**5, {}),
    "nearly too deep": (
        lambda: b'{"name":"n","mode":"none","metadata":' + b'{"a":' * 950 + b"1" + b"}" * 951,
        {},
    ),
    "a huge number": (lambda: b'{"name": ' + b"9" * 10**6 + b"}", {}),
    "4 GiB in gzip": (lambda: gzip.compress(b" " * 2**24) * 256, {"Content-Encoding": "gzip"}),
}


@pytest.fixture(scope="module")
def web(stack):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))

    address = Address("127.0.0.1", free_port())
    command = sandscope("web", "--port", address.port, "--processes", 1)
    with subprocess.Popen(command, env=stack.env, preexec_fn=cap) as process:
        try:
            eventually(address.accepts)
            process.url = address.url
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("kind", BODIES)
def test_a_hostile_body_is_refused(stack, web, kind):
    member = stack.member()
    member.post("/v1/apps", json={"name": "api"})
    session = stack.core.post(
        f"/core/v1/projects/{member.project['id']}/sessions", json={"mode": "none"}
    ).json()
    known = {
        "project_id": member.project["id"],
        "app": "api",
        "id": session["id"],
        "session_id": session["id"],
    }
    make, headers = BODIES[kind]
    body, failed = make(), {}
    with httpx.Client(
        base_url=web.url, timeout=30, headers={"Content-Type": "application/json", **headers}
    ) as client:
        for method, route in WRITES:
            caller = stack.core if route.startswith("core/") else member
            keys = {name: caller.headers[name] for name in ("Authorization", "X-Agent-Service-Token")}
            answer = client.request(method, fill(route, **known), content=body, headers=keys)
            if answer.status_code >= 500:
                failed[method, route] = answer.status_code
    assert failed == {}
    peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{web.pid}/status").read_text())[1]
    assert int(peak_kib) * 1024 < PEAK_RESIDENT_BYTES


def test_a_chunked_body_is_cut_off_at_the_limit(stack, web):
    chunks = (b" " * 2**20 for _ in range(65))
    assert httpx.post(f"{web.url}/v1/apps", content=chunks, timeout=60).status_code == 413
