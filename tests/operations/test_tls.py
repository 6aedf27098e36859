"""TLS on one machine. test_cluster.py has the Console, follows and nodes behind nginx."""

import ssl
import subprocess

import httpx
import pytest

from core.stack import children
from core.stack.children import Child
from core.stack.roles import Address, sandscope
from tests.support.needs import eventually, free_port, program
from tests.support.receiver import Receiver
from tests.support.stack import Stack

PUBLIC = {"SANDSCOPE_PUBLIC_URL": "https://sandscope.test", "SANDSCOPE_ALLOWED_HOSTS": "sandscope.test"}


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    options = ["--discover", "off", "--gateway-port", str(free_port())]
    with Stack(tmp_path_factory.mktemp("tls"), *options, **PUBLIC) as running:
        yield running


@pytest.fixture(scope="module")
def edge(install):
    command = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out chain.pem -subj /CN=edge -addext"
    openssl = [program("openssl"), *command.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(openssl, cwd=install.folder, check=True, capture_output=True)
    key = install.core.post("/core/v1/sandbox/nodes", json={"name": "edge"}).json()["key"]
    address = Address("127.0.0.1", free_port())
    options = ["--core", install.url, "--port", address.port, "--state-dir", install.folder / "edge"]
    tls = ["--tls-cert", install.folder / "chain.pem", "--tls-key", install.folder / "key.pem"]
    child = Child(
        name="The edge",
        command=sandscope("edge", *options, *tls),
        env={"SANDSCOPE_NODE_KEY": key},
        is_ready=address.accepts,
    )
    try:
        children.start_all([child])
        yield f"https://127.0.0.1:{address.port}"
    finally:
        children.stop_all([child])


def test_up_behind_a_proxy_says_where_to_sign_in_and_keeps_its_node(install):
    eventually(lambda: "Ctrl-C" in install.output)
    assert "at https://sandscope.test as admin" in install.output
    assert install.core.get("/core/v1/sandbox/nodes").json()["data"][0]["online"]


@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_an_edge_serves_https(install, edge, version):
    member = install.member()
    member.post("/v1/apps", json={"name": "web"})
    trust = ssl.create_default_context(cafile=install.folder / "chain.pem")
    host = {"Host": f"web.{member.project['name']}.localhost"}
    with Receiver() as app, httpx.Client(verify=trust, http2=version == "HTTP/2", headers=host) as caller:
        instances = f"/core/v1/projects/{member.project['id']}/apps/web/instances"
        install.core.post(instances, json={"address": f"127.0.0.1:{app.server_port}"})
        eventually(lambda: caller.get(edge).status_code == 200)
        assert caller.get(edge).http_version == version
        assert app.calls[-1].headers["X-Forwarded-Proto"] == "https"
