import errno
import socket

import pytest

from core import outbound
from core.errors import Invalid
from core.models import Project
from tests.support.receiver import Receiver


@pytest.fixture
def receiver(settings):
    settings.OUTBOUND_ALLOW = ["127.0.0.1/32"]
    with Receiver() as running:
        yield running


@pytest.fixture
def names(monkeypatch):
    """A stub resolver: each look-up of a name takes the next of its lists of addresses."""
    answers = {}

    def look_up(host, port, *arguments, **options):
        if host not in answers:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [
            (socket.AF_INET6, socket.SOCK_STREAM, 6, "", (address, port, 0, 0))
            if ":" in address
            else (socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port))
            for address in answers[host].pop(0)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


@pytest.fixture
def dialled(monkeypatch, names):
    """Records connection attempts in place of making them."""
    addresses = []

    def connect(self, address):
        addresses.append(address[0])
        raise ConnectionRefusedError(errno.ECONNREFUSED, "stub")

    monkeypatch.setattr(socket.socket, "connect", connect)
    return addresses


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1 "  # noqa: SIM905
    "fc00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: 2130706433".split(),
)
def test_an_address_that_is_not_public_is_not_permitted(address):
    assert not outbound.permitted(address)


def test_public_and_allowed_addresses_are_permitted(settings):
    settings.OUTBOUND_ALLOW = ["10.0.0.0/8", "192.168.1.7"]
    assert all(map(outbound.permitted, ["93.184.216.34", "2606:2800::1", "10.9.9.9", "192.168.1.7"]))
    assert not outbound.permitted("192.168.1.8")


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "[::1]", "2130706433", "inside.test"])
def test_a_refusal_says_how_to_allow_and_connects_to_nothing(host, names, dialled):
    names["inside.test"] = [["10.0.0.5"]]
    with pytest.raises(outbound.Refused, match="SANDSCOPE_OUTBOUND_ALLOW"):
        outbound.request("GET", f"http://{host}/")
    assert dialled == []


def test_a_name_whose_second_look_up_is_private(settings, names, dialled):
    settings.OUTBOUND_ALLOW = ["192.0.2.0/24"]
    names["shifty.test"] = [["10.0.0.5", "192.0.2.1"], ["10.0.0.5"]]
    with pytest.raises(outbound.NetworkFailure) as failure:
        outbound.request("GET", "http://shifty.test/")
    assert failure.value.subcategory == "refused"
    with pytest.raises(outbound.Refused):
        outbound.request("GET", "http://shifty.test/")
    assert dialled == ["192.0.2.1"]


@pytest.mark.parametrize(
    "url",
    ["", "ftp://a.test", "a.test:4318", "http://", "http://u:p@a.test", "http://a.test:99999", "http://a..b"],
)
def test_a_bad_url_is_invalid(url):
    with pytest.raises(Invalid):
        outbound.parse_url(url)


def test_a_redirect_is_not_followed(receiver):
    with Receiver() as second:
        receiver.answer = lambda call: (307, {"Location": second.url}, b"")
        assert outbound.request("POST", receiver.url, body=b"x").status == 307
        assert second.calls == []


def test_a_reply_is_bounded_in_size(receiver):
    receiver.answer = lambda call: (200, {}, b"x" * 2**20)
    assert outbound.request("GET", receiver.url, max_bytes=100).body == b"x" * 100


def test_a_reply_that_never_ends_is_bounded_in_time(receiver):
    receiver.answer = lambda call: (200, {"Content-Length": "10"}, b"x")
    with pytest.raises(outbound.NetworkFailure, match="in time"):
        outbound.request("GET", receiver.url, timeout=0.2)


def test_each_call_for_a_project_is_reported(receiver, names):
    seen = []

    def note(host, failure, **_):
        seen.append((host, failure))

    outbound.call_finished.connect(note)
    receiver.answer = lambda call: None if call.path == "/gone" else 500
    outbound.request("GET", receiver.url, project=Project())
    for url in (f"{receiver.url}/gone", receiver.url.replace("http", "https"), "http://nowhere.test"):
        with pytest.raises(outbound.NetworkFailure):
            outbound.request("POST", url, project=Project())
    assert seen == [
        ("127.0.0.1", None),
        ("127.0.0.1", "tcp_reset"),
        ("127.0.0.1", "tls"),
        ("nowhere.test", "dns"),
    ]
