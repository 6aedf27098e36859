"""Requests and responses pass through both hops unharmed."""

import hashlib
import random
import socket

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.gateway.conftest import HOST
from tests.gateway.origin import Origin
from tests.support.needs import eventually


@pytest.fixture(params=["HTTP/1.1", "HTTP/2"])
def client(request, rig, origin):
    two = request.param == "HTTP/2"
    url = rig.both(origin.address).base_url
    with httpx.Client(base_url=url, headers={"Host": HOST}, http1=not two, http2=two, timeout=60) as opened:
        yield opened


def dial(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)


def raw(client, text):
    with dial(client) as connection:
        connection.sendall(text.encode("latin-1"))
        return connection.makefile("rb").read()


def test_a_request_arrives_as_sent_and_leaves_one_line(rig, origin, client):
    target = "/a%2Fb//%E4%B8%AD?token=secret&x=%20"
    headers = [("X-Many", "1"), ("X-Many", "2"), ("X-Text", "é".encode()), ("X-Forwarded-For", "203.0.113.9")]
    response = client.get(target, headers=headers)

    assert response.json()["target"] == target
    [seen] = origin.seen
    assert seen.headers.getall("X-Many") == ["1", "2"]
    assert seen.headers["X-Text"] == "é"
    assert seen.headers["Host"] == HOST
    assert seen.headers["X-Forwarded-For"] == "203.0.113.9, 127.0.0.1"
    assert "Transfer-Encoding" not in seen.headers
    line = rig.line()
    assert line.pop("request_id") == seen.headers["X-Request-Id"] == response.headers["X-Request-Id"]
    assert line.pop("duration_ms") > 0
    assert line == {
        "ts": line["ts"],
        "kind": "request",
        "method": "GET",
        "path": "/a%2Fb//%E4%B8%AD",
        "status": 200,
        "bytes": len(response.content),
        "instance": f"at-{origin.address}",
    }


@pytest.mark.parametrize("status", [201, 204, 304, 404, 503])
def test_a_response_arrives_as_sent(origin, client, status):
    for _ in range(2):
        response = client.get(f"/status/{status}")
        assert response.status_code == status
        assert response.headers.get_list("Set-Cookie") == ["a=1", "b=2"]
        assert response.content == (b"" if status in (204, 304) else b"body")
    # The instance cannot pass for a machine that declined.
    assert len(origin.seen) == 2


def test_trace_headers_arrive_as_sent(origin, client):
    sent = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "tracestate": "vendor=a, other=b"}
    client.get("/", headers=sent)
    assert {name: origin.seen[0].headers[name] for name in sent} == sent


def test_head_keeps_the_length(client):
    response = client.head("/bytes/5000")
    assert (response.headers["Content-Length"], response.content) == ("5000", b"")
    assert client.get("/bytes/0").content == b""


@pytest.mark.parametrize(
    "size, chunked", [(0, False), (10, False), (10, True), (5_000_000, False), (5_000_000, True)]
)
def test_request_bodies(client, size, chunked):
    body = random.Random(size).randbytes(size)
    for method in ("POST", "GET"):
        answer = client.request(method, "/", content=iter([body[:5], body[5:]]) if chunked else body).json()
        assert (answer["size"], answer["sha256"]) == (size, hashlib.sha256(body).hexdigest())


def test_a_large_response(rig, client):
    assert client.get("/bytes/9000000").content == b"x" * 9_000_000
    line = rig.line()
    assert (line["bytes"], "attributes" in line) == (9_000_000, False)


def test_an_upload_reaches_the_instance_before_it_ends(origin, client):
    def pieces():
        yield b"first"
        eventually(lambda: origin.seen)
        yield b"second"

    assert client.post("/", content=pieces()).json()["size"] == 11


def test_an_early_answer_reaches_a_caller_that_still_uploads(rig, origin):
    assert rig.both(origin.address).post("/status/413", content=b"x" * 20_000_000).status_code == 413
    assert rig.line()["status"] == 413


@pytest.mark.parametrize(
    "sent, status, body",
    [
        ("HTTP/1.0 200 OK\r\n\r\nuntil the end", 200, "until the end"),
        ("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", 200, "hi"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhiHTTP/1.1 500 Extra\r\n\r\n", 200, "hi"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n", 200, "hi"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 502, "broke off"),
        ("HTTP/1.1 101 Switching\r\nUpgrade: x\r\n\r\n", 502, "unasked"),
        ("SSH-2.0-OpenSSH\r\n", 502, "did not answer"),
    ],
)
def test_unusual_responses(client, sent, status, body):
    response = client.get("/raw", params={"bytes": sent})
    assert (response.status_code, body in response.text) == (status, True)


def test_a_caller_that_stops_reading_holds_the_instance_back(rig, origin):
    with dial(rig.both(origin.address)) as connection:
        connection.sendall(f"GET /bytes/60000000 HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        connection.recv(1)
        for _ in range(20):
            rig.machines[0].client.get("/")
        [exchange] = [each for each in rig.machines[0].active.copy() if each.target != "/"]
        assert exchange.size < 50_000_000


def test_events_arrive_one_by_one(origin, client):
    with client.stream("GET", "/events") as response:
        lines = response.iter_lines()
        assert next(lines) == "data: first"
        origin.release()
        assert list(lines) == ["", "data: second", ""]


def test_a_broken_response_does_not_look_whole(rig, origin, client):
    with client.stream("GET", "/events?break") as response:
        origin.release()
        with pytest.raises(httpx.TransportError):
            response.read()
    assert rig.line()["attributes"] == {"error": "The instance's response broke off."}


@pytest.mark.parametrize("path, status", [("/events", 200), ("/wait", 499)])
def test_a_caller_that_leaves_ends_the_instances_work(rig, origin, client, path, status):
    with pytest.raises(httpx.ReadTimeout):
        client.get(path, timeout=httpx.Timeout(60, read=0.5))
    eventually(lambda: origin.seen)
    client.close()
    eventually(lambda: origin.abandoned == [path])
    assert rig.line()["status"] == status


def test_http2_cookies_are_joined(rig, origin):
    with httpx.Client(base_url=rig.both(origin.address).base_url, http1=False, http2=True) as client:
        response = client.get("/", headers=[("Host", HOST), ("Cookie", "a=1"), ("Cookie", "b=2")])
    assert response.http_version == "HTTP/2"
    assert origin.seen[0].headers.getall("Cookie") == ["a=1; b=2"]


def test_websockets(rig, origin):
    client = rig.both(origin.address)
    with connect(f"ws://{HOST}/socket", sock=dial(client), subprotocols=["chat"], max_size=None) as opened:
        assert opened.subprotocol == "chat"
        for message in ["héllo", random.Random(1).randbytes(2_000_000)]:
            opened.send(message)
            assert opened.recv() == message
        opened.send("bye")
        with pytest.raises(ConnectionClosed) as closed:
            opened.recv()
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4001, "done")
    assert (rig.line()["status"], rig.line()["bytes"] > 2_000_000) == (101, True)


def test_a_refused_websocket_keeps_its_status(rig, origin):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{HOST}/status/403", sock=dial(rig.both(origin.address)))


@pytest.mark.parametrize(
    "head, status",
    [
        (f"GET / HTTP/1.1\r\nHost: {HOST.upper()}.:8080", 200),
        (f"GET / HTTP/1.0\r\nHost: {HOST}", 200),
        (f"GET http://{HOST}/x HTTP/1.1\r\nHost: other", 200),
        (f"GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: Upgrade, host\r\nUpgrade: h2c", 200),
        ("GET / HTTP/1.1\r\nHost: other.acme.localhost", 404),
        ("GET / HTTP/1.1\r\nHost: \xff[", 404),
        ("GET / HTTP/1.1", 400),
        (f"GET / HTTP/1.1\r\nHost: {HOST}\r\nHost: other", 400),
        (f"CONNECT {HOST}:80 HTTP/1.1\r\nHost: {HOST}", 405),
        (
            f"POST / HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\nzz",
            400,
        ),
        ("nonsense", 400),
    ],
)
def test_unusual_requests(rig, origin, head, status):
    assert raw(rig.both(origin.address), f"{head}\r\nConnection: close\r\n\r\n").split()[1] == b"%d" % status
    assert len(origin.seen) == (status == 200)
    assert not any("Upgrade" in seen.headers for seen in origin.seen)


def test_a_caller_that_expects_to_be_told_to_continue(rig, origin):
    with dial(rig.both(origin.address)) as connection:
        head = f"PUT / HTTP/1.1\r\nHost: {HOST}\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        connection.sendall(b"hi")
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("given, kept", [("from-my-balancer", True), ("<b> x", False), ("a" * 129, False)])
def test_a_well_formed_request_id_is_kept(rig, origin, given, kept):
    response = rig.both(origin.address).get("/", headers={"X-Request-Id": given})
    assert rig.line()["request_id"] == response.headers["X-Request-Id"]
    assert (response.headers["X-Request-Id"] == given) is kept


def test_instances_take_turns(rig, origin):
    with Origin("second") as second:
        client = rig.both(origin.address, second.address)
        assert [client.get("/").json()["name"] for _ in range(4)] == ["origin", "second"] * 2
